/* The heated tank of ../tank.py, in C. The programs and the FMU beside this file all use it. */
#ifndef TANK_H
#define TANK_H

#include <math.h>
#include <stdint.h>

#define TANK_STEPS 100
#define TANK_STEP_SECONDS 20.0
#define TANK_MOST_W 9000.0
#define TANK_INLET_CELSIUS 12.0
#define TANK_JOULES_PER_LITRE_KELVIN 4186.0

typedef struct {
    double litres, celsius, setpoint, heater_w;
    double flow; /* In litres a minute. */
    uint32_t random;
    int now;
} Tank;

/* Draws a number from low to high, by hashing a counter. tank.js draws the same ones. */
static inline double tank_uniform(Tank *tank, double low, double high) {
    uint32_t bits = tank->random += 0x9e3779b9u;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return low + (high - low) * ((bits ^ bits >> 16) / 4294967296.0);
}

static inline void tank_reset(Tank *tank, uint32_t seed) {
    tank->random = seed;
    tank->celsius = tank_uniform(tank, 35, 55);
    tank->setpoint = tank_uniform(tank, 40, 55);
    tank->flow = tank_uniform(tank, 0.5, 2);
    tank->heater_w = 0;
    tank->now = 0;
}

/* Asks the heater for this power for one step, and returns the reward. */
static inline double tank_step(Tank *tank, double power_w) {
    double drawn_w, joules;
    tank->heater_w += 0.3 * (fmin(fmax(power_w, 0), TANK_MOST_W) - tank->heater_w);
    if (tank_uniform(tank, 0, 1) < 0.04) tank->flow = tank_uniform(tank, 0.5, 2);
    drawn_w = tank->flow / 60 * TANK_JOULES_PER_LITRE_KELVIN * (tank->celsius - TANK_INLET_CELSIUS);
    joules = TANK_STEP_SECONDS * (tank->heater_w - drawn_w);
    tank->celsius += joules / (tank->litres * TANK_JOULES_PER_LITRE_KELVIN);
    tank->now += 1;
    return -fabs(tank->celsius - tank->setpoint);
}

#endif
