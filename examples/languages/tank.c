/* The tank as a program that replayflow steps. Its one optional argument is the tank's litres.
 *
 *     cc -O2 tank.c -o tank -lm
 *     replayflow train exec:./tank --run tank --steps 100000
 */
#include <stdio.h>
#include <stdlib.h>

#include "tank.h"

static void print_obs(const Tank *tank) {
    printf("{\"obs\": [%.9g, %.9g, %.9g, %.9g]", (float)tank->celsius, (float)tank->setpoint,
           (float)tank->heater_w, (float)tank->flow);
}

int main(int argc, char **argv) {
    Tank tank = {.litres = argc > 1 ? atof(argv[1]) : 20};
    char line[256];
    unsigned long seed;
    double power_w;

    puts("{\"observation_space\": {\"low\": null, \"high\": null, \"shape\": [4], "
         "\"names\": [\"celsius\", \"setpoint\", \"heater_w\", \"flow\"]}, "
         "\"action_space\": {\"low\": [0], \"high\": [9000], \"names\": [\"power_w\"]}}");
    fflush(stdout);
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "{\"reset\": %lu", &seed) == 1) {
            tank_reset(&tank, (uint32_t)seed);
            print_obs(&tank);
        } else if (sscanf(line, "{\"step\": [%lf", &power_w) == 1) {
            double reward = tank_step(&tank, power_w);
            print_obs(&tank);
            printf(", \"reward\": %.17g", reward);
            printf(", \"truncated\": %s", tank.now == TANK_STEPS ? "true" : "false");
        } else {
            fprintf(stderr, "Unexpected message: %s", line);
            return 1;
        }
        puts("}");
        fflush(stdout);
    }
    return 0;
}
