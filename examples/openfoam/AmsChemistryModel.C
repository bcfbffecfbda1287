// SPDX-License-Identifier: GPL-3.0-or-later

template<class ReactionThermo, class ThermoType>
Foam::AmsChemistryModel<ReactionThermo, ThermoType>::AmsChemistryModel(ReactionThermo& thermo)
:
    Standard(thermo)
{
    const dictionary& settings = this->subDict("chemistryType");
    const scalar rtol = settings.get<scalar>("rtol");
    const scalar atol = settings.get<scalar>("atol");

    // Each region and each phase has a mechanism of its own.
    const word name =
        IOobject::groupName(thermo.phasePropertyName("chemistry"), this->mesh().regionName());

    try
    {
        ams::check(AMSInit());
        const AMSCAbstrModel model =
            ams::AMSRegisterAbstractModel(settings.getOrDefault<word>("domain", name));
        ams::AMSSetTolerance(model, rtol, atol, settings.getOrDefault("risk", AMS_DEFAULT_RISK));
        const wordList& species = thermo.composition().species();
        ams::AMSSetOutputNames(model, {species.begin(), species.end()});
        executor_ = ams::AMSCreateExecutor(model, UPstream::myProcNo(), UPstream::nProcs());
    }
    catch (const ams::Error& error)
    {
        FatalIOErrorInFunction(settings) << error.what() << exit(FatalIOError);
    }
    tightenIntegrator(rtol, atol);
}


template<class ReactionThermo, class ThermoType>
void Foam::AmsChemistryModel<ReactionThermo, ThermoType>::tightenIntegrator
(
    const scalar rtol,
    const scalar atol
)
{
    dictionary& coeffs = this->subDict("odeCoeffs");
    const auto tighten = [&](const word& key, const scalar byDefault, const scalar limit)
    {
        if (limit > 0 && coeffs.getOrDefault(key, byDefault) > limit*(1 + ROOTSMALL))
        {
            Info<< "AMS: tightening odeCoeffs." << key << " to " << limit << endl;
            coeffs.set(key, limit);
        }
    };
    tighten("relTol", 1e-4, 0.1*rtol);
    // This one is in kmol/m3. In a flame at 1 bar, a mass fraction of 1 is some 0.01 of that.
    tighten("absTol", SMALL, 0.1*0.01*atol);
}


template<class ReactionThermo, class ThermoType>
Foam::scalar Foam::AmsChemistryModel<ReactionThermo, ThermoType>::integrate
(
    const double* inputs,
    double* Y
) const
{
    scalar T = inputs[TEMPERATURE];
    scalar p = inputs[PRESSURE];
    scalarField c(this->nSpecie_);
    forAll(c, i)
    {
        c[i] = inputs[DENSITY]*Y[i]/this->specieThermo_[i].W();
    }

    // The standard model begins with the sub-step that the cell last ended with. Here the result
    // must depend on the inputs alone, so it begins with the longest that the user allows, if they
    // have named one.
    scalar subStep = this->deltaTChemMax_ < GREAT ? this->deltaTChemMax_ : this->deltaTChemIni_;
    for (scalar remaining = inputs[TIME_STEP]; remaining > SMALL;)
    {
        scalar step = remaining;
        this->solve(c, T, p, step, subStep);
        remaining -= step;
    }

    forAll(c, i)
    {
        Y[i] = c[i]*this->specieThermo_[i].W()/inputs[DENSITY];
    }
    return subStep;
}


template<class ReactionThermo, class ThermoType>
Foam::scalar Foam::AmsChemistryModel<ReactionThermo, ThermoType>::solve(const scalar deltaT)
{
    return min(solve(scalarField(this->mesh().nCells(), deltaT)), 2*deltaT);
}


template<class ReactionThermo, class ThermoType>
Foam::scalar Foam::AmsChemistryModel<ReactionThermo, ThermoType>::solve(const scalarField& deltaT)
{
    scalar smallestSubStep = GREAT;
    if (!this->chemistry_)
    {
        return smallestSubStep;
    }

    const tmp<volScalarField> trho = this->thermo().rho();
    const scalarField& rho = trho();
    const scalarField& T = this->thermo().T();
    const scalarField& p = this->thermo().p();
    const label nSpecie = this->nSpecie_;

    DynamicList<label> cells(T.size());
    std::vector<double> inputs, Y;
    forAll(T, celli)
    {
        if (T[celli] > this->Treact_)
        {
            cells.push_back(celli);
            inputs.insert(inputs.end(), {T[celli], p[celli], rho[celli], deltaT[celli]});
            for (const volScalarField& Yi : this->Y_)
            {
                Y.push_back(Yi[celli]);
            }
        }
    }

    const auto physics = [&](const ams::Tensors& ins, const ams::Tensors& inouts, const ams::Tensors&)
    {
        for (label row = 0; row < ins[0].rows(); ++row)
        {
            const scalar subStep = integrate(&ins[0].at<double>(row), &inouts[0].at<double>(row));
            smallestSubStep = min(smallestSubStep, subStep);
        }
    };
    try
    {
        ams::AMSExecute
        (
            executor_,
            physics,
            {ams::Tensor::view(inputs.data(), {cells.size(), N_INPUTS})},
            {ams::Tensor::view(Y.data(), {cells.size(), nSpecie})},
            {}
        );
    }
    catch (const ams::Error& error)
    {
        FatalErrorInFunction << error.what() << exit(FatalError);
    }

    forAll(this->RR_, i)
    {
        scalarField& rate = this->RR_[i];
        rate = Zero;
        forAll(cells, row)
        {
            const label celli = cells[row];
            const scalar change = Y[size_t(row)*nSpecie + i] - this->Y_[i][celli];
            rate[celli] = rho[celli]*change/deltaT[celli];
        }
    }
    return smallestSubStep;
}
