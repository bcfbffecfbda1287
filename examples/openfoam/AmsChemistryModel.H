// SPDX-License-Identifier: GPL-3.0-or-later
//
// OpenFOAM's standard chemistry model, with the integration of all cells in one call of AMS.
// The cells that the surrogate does not answer go to the solver that chemistryProperties names.

#ifndef AmsChemistryModel_H
#define AmsChemistryModel_H

#include <ams.hpp>

#include "StandardChemistryModel.H"

namespace Foam
{

template<class ReactionThermo, class ThermoType>
class AmsChemistryModel
:
    public StandardChemistryModel<ReactionThermo, ThermoType>
{
    typedef StandardChemistryModel<ReactionThermo, ThermoType> Standard;

    //- A cell's inputs besides its mass fractions
    enum Input { TEMPERATURE, PRESSURE, DENSITY, TIME_STEP, N_INPUTS };

    ams::Executor executor_;

    //- Tightens odeCoeffs, so that the integrator's error is not noise to the surrogate
    void tightenIntegrator(scalar rtol, scalar atol);

    //- The physics: advances one cell's mass fractions by its time step.
    //  Returns the sub-step that the integrator would take next.
    scalar integrate(const double* inputs, double* Y) const;

public:

    TypeName("AMS");

    explicit AmsChemistryModel(ReactionThermo& thermo);

    //- The solver that chemistryProperties names
    virtual void solve(scalarField& c, scalar& T, scalar& p, scalar& deltaT, scalar& subDeltaT)
        const = 0;

    //- These set the reaction rates, and return the smallest sub-step of the cells that were
    //  integrated.
    virtual scalar solve(const scalar deltaT);
    virtual scalar solve(const scalarField& deltaT);
};

}

#include "AmsChemistryModel.C"

#endif
