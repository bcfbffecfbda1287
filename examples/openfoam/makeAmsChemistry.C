// SPDX-License-Identifier: GPL-3.0-or-later
//
// Adds `method AMS` to the chemistry models that chemistryProperties can select. For other
// thermophysical models, add a line at the end.

#include "AmsChemistryModel.H"
#include "ode.H"
#include "psiReactionThermo.H"
#include "rhoReactionThermo.H"
#include "thermoPhysicsTypes.H"

// OpenFOAM looks a model up by the name solver<method<reactionThermo,thermoPhysics>>.
#define makeAmsChemistry(Thermo, Physics)                                                       \
    typedef AmsChemistryModel<Thermo, Physics> Ams##Thermo##Physics;                            \
    typedef ode<Ams##Thermo##Physics> OdeAms##Thermo##Physics;                                  \
    defineTemplateTypeNameAndDebugWithName(Ams##Thermo##Physics, "AMS", 0);                     \
    defineTemplateTypeNameAndDebugWithName                                                      \
    (                                                                                           \
        OdeAms##Thermo##Physics,                                                                \
        ("ode<AMS<" #Thermo "," + Physics::typeName() + ">>").c_str(),                          \
        0                                                                                       \
    );                                                                                          \
    static BasicChemistryModel<Thermo>::addthermoConstructorToTable<OdeAms##Thermo##Physics>    \
        addAms##Thermo##Physics

namespace Foam
{
    makeAmsChemistry(psiReactionThermo, gasHThermoPhysics);
    makeAmsChemistry(psiReactionThermo, gasEThermoPhysics);
    makeAmsChemistry(rhoReactionThermo, gasHThermoPhysics);
    makeAmsChemistry(rhoReactionThermo, gasEThermoPhysics);
}
