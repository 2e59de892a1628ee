/* The tank as an FMU for co-simulation, of FMI 2, or of FMI 3 with -DFMI3. build_fmu.py packs it.
 *
 * It stands in for what a modelling tool exports, and has only the functions that stepping needs.
 * The value references are the places in `variable` below, as build_fmu.py declares them.
 */
#include <stdlib.h>

#include "tank.h"

#ifdef FMI3
#include "fmi3Functions.h"
#define FMI(name) fmi3##name
#else
#include "fmi2Functions.h"
#define FMI(name) fmi2##name
#endif

typedef struct {
    Tank tank;
    double power_w, boils_at, trips_at;
    int is_enabled;
    void *environment;
#ifdef FMI3
    fmi3LogMessageCallback log;
#else
    fmi2CallbackLogger log;
#endif
} Model;

enum { SEED = 10, ENABLED, TEMPERATURES };

static double *variable(Model *m, unsigned reference) {
    double *all[] = {&m->power_w,   &m->tank.celsius, &m->tank.setpoint, &m->tank.heater_w,
                     &m->tank.flow, &m->tank.litres,  &m->boils_at,      &m->trips_at};
    return all[reference];
}

static Model *new_model(void) {
    Model *m = malloc(sizeof *m);
    *m = (Model){.tank = {20, 45, 50, 0, 1, 0, 0}, .boils_at = 1e3, .trips_at = 1e3};
    m->is_enabled = 1;
    return m;
}

/* Simulates so many seconds, in the tank's own steps. It fails once the water boils. */
static FMI(Status) advance(Model *m, double seconds) {
    for (long i = lround(seconds / TANK_STEP_SECONDS); i > 0; i--)
        tank_step(&m->tank, m->is_enabled ? m->power_w : 0);
    if (m->tank.celsius < m->boils_at) return FMI(OK);
#ifdef FMI3
    m->log(m->environment, fmi3Error, "logStatusError", "The water boils.");
#else
    m->log(m->environment, "tank", fmi2Error, "logStatusError", "The water %s.", "boils");
#endif
    return FMI(Error);
}

static int has_tripped(const Model *m) { return m->tank.celsius >= m->trips_at; }

#ifdef FMI3

fmi3Instance fmi3InstantiateCoSimulation(
    fmi3String name, fmi3String token, fmi3String resources, fmi3Boolean visible,
    fmi3Boolean logging, fmi3Boolean events, fmi3Boolean early, const fmi3ValueReference needed[],
    size_t count, fmi3InstanceEnvironment environment, fmi3LogMessageCallback log,
    fmi3IntermediateUpdateCallback update) {
    Model *m = new_model();
    m->log = log, m->environment = environment;
    return m;
}

fmi3Status fmi3EnterInitializationMode(fmi3Instance m, fmi3Boolean has_tolerance,
                                       fmi3Float64 tolerance, fmi3Float64 start,
                                       fmi3Boolean has_stop, fmi3Float64 stop) {
    return fmi3OK;
}

fmi3Status fmi3GetFloat64(fmi3Instance m, const fmi3ValueReference references[], size_t count,
                          fmi3Float64 values[], size_t size) {
    for (size_t i = 0; i < count; i++) {
        const int is_array = references[i] == TEMPERATURES;
        if (is_array) *values++ = TANK_INLET_CELSIUS;
        *values++ = *variable(m, is_array ? 1 : references[i]);
    }
    return fmi3OK;
}

fmi3Status fmi3SetFloat64(fmi3Instance m, const fmi3ValueReference references[], size_t count,
                          const fmi3Float64 values[], size_t size) {
    for (size_t i = 0; i < count; i++) *variable(m, references[i]) = values[i];
    return fmi3OK;
}

fmi3Status fmi3SetInt32(fmi3Instance m, const fmi3ValueReference references[], size_t count,
                        const fmi3Int32 values[], size_t size) {
    ((Model *)m)->tank.random = (uint32_t)values[0];
    return fmi3OK;
}

fmi3Status fmi3SetBoolean(fmi3Instance m, const fmi3ValueReference references[], size_t count,
                          const fmi3Boolean values[], size_t size) {
    ((Model *)m)->is_enabled = values[0];
    return fmi3OK;
}

fmi3Status fmi3DoStep(fmi3Instance m, fmi3Float64 time, fmi3Float64 seconds, fmi3Boolean no_rewind,
                      fmi3Boolean *event, fmi3Boolean *terminate, fmi3Boolean *early,
                      fmi3Float64 *reached) {
    const fmi3Status status = advance(m, seconds);
    *event = *early = fmi3False, *terminate = has_tripped(m), *reached = time + seconds;
    return status;
}

#else

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *functions, fmi2Boolean visible,
                              fmi2Boolean logging) {
    Model *m = new_model();
    m->log = functions->logger, m->environment = functions->componentEnvironment;
    return m;
}

fmi2Status fmi2SetupExperiment(fmi2Component m, fmi2Boolean has_tolerance, fmi2Real tolerance,
                               fmi2Real start, fmi2Boolean has_stop, fmi2Real stop) {
    return fmi2OK;
}

fmi2Status fmi2EnterInitializationMode(fmi2Component m) { return fmi2OK; }

fmi2Status fmi2GetReal(fmi2Component m, const fmi2ValueReference references[], size_t count,
                       fmi2Real values[]) {
    for (size_t i = 0; i < count; i++) values[i] = *variable(m, references[i]);
    return fmi2OK;
}

fmi2Status fmi2SetReal(fmi2Component m, const fmi2ValueReference references[], size_t count,
                       const fmi2Real values[]) {
    for (size_t i = 0; i < count; i++) *variable(m, references[i]) = values[i];
    return fmi2OK;
}

fmi2Status fmi2SetInteger(fmi2Component m, const fmi2ValueReference references[], size_t count,
                          const fmi2Integer values[]) {
    ((Model *)m)->tank.random = (uint32_t)values[0];
    return fmi2OK;
}

fmi2Status fmi2SetBoolean(fmi2Component m, const fmi2ValueReference references[], size_t count,
                          const fmi2Boolean values[]) {
    ((Model *)m)->is_enabled = values[0];
    return fmi2OK;
}

/* FMI 2 ends a simulation by discarding a step, and then answering fmi2Terminated. */
fmi2Status fmi2DoStep(fmi2Component m, fmi2Real time, fmi2Real seconds, fmi2Boolean no_rewind) {
    const fmi2Status status = advance(m, seconds);
    return status == fmi2OK && has_tripped(m) ? fmi2Discard : status;
}

fmi2Status fmi2GetBooleanStatus(fmi2Component m, const fmi2StatusKind kind, fmi2Boolean *value) {
    *value = kind == fmi2Terminated && has_tripped(m);
    return fmi2OK;
}

#endif

#ifdef FMI3
#define INSTANCE fmi3Instance
#else
#define INSTANCE fmi2Component
#endif

FMI(Status) FMI(ExitInitializationMode)(INSTANCE m) { return FMI(OK); }
FMI(Status) FMI(Terminate)(INSTANCE m) { return FMI(OK); }
void FMI(FreeInstance)(INSTANCE m) { free(m); }
