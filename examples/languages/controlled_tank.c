/* The tank and its exported policy in one program, which prints the mean return of some episodes.
 *
 *     replayflow export tank --out policy.c
 *     cc -O2 controlled_tank.c policy.c -o controlled_tank -lm
 *     ./controlled_tank 100 0        # the number of episodes, and the first one's seed
 */
#include <stdio.h>
#include <stdlib.h>

#include "policy.h"
#include "tank.h"

static double play(uint32_t seed) {
    Tank tank = {.litres = 20};
    double total = 0;
    for (tank_reset(&tank, seed); tank.now < TANK_STEPS;) {
        const float obs[POLICY_OBS_SIZE] = {(float)tank.celsius, (float)tank.setpoint,
                                            (float)tank.heater_w, (float)tank.flow};
        float power_w[POLICY_ACTION_SIZE];
        policy_act(obs, power_w);
        total += tank_step(&tank, power_w[0]);
    }
    return total;
}

int main(int argc, char **argv) {
    const long episodes = argc > 1 ? atol(argv[1]) : 100, first = argc > 2 ? atol(argv[2]) : 0;
    double total = 0;
    for (long i = 0; i < episodes; i++) total += play((uint32_t)(first + i));
    printf("%.4f\n", total / (double)episodes);
    return 0;
}
