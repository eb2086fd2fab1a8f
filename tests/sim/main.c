/* The simulator's command line. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

#define QUICK_SEEDS 300

int main(int argc, char **argv)
{
    static const struct option OPTIONS[] = {
        {"seed", required_argument, NULL, 's'},    {"seeds", required_argument, NULL, 'n'},
        {"crashes", required_argument, NULL, 'c'}, {"slots", required_argument, NULL, 'm'},
        {"verbose", no_argument, NULL, 'v'},       {0}};
    int64_t first = 1, seeds = 0, crashes = 0, done = 0;

    for (int option; (option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1;) {
        int64_t value = optarg ? strtoll(optarg, NULL, 10) : 0;

        if (option == '?' || (optarg && value <= 0)) {
            fputs("Usage: simulate [--seed FIRST] [--seeds COUNT | --crashes COUNT] [--verbose]\n"
                  "       simulate --slots COUNT\n",
                  stderr);
            return 2;
        }
        if (option == 'm') {
            simulate_slots((int)value);
            return EXIT_SUCCESS;
        }
        first = option == 's' ? value : first;
        seeds = option == 'n' ? value : option == 's' ? MAX(seeds, 1) : seeds;
        crashes = option == 'c' ? value : crashes;
        sim.verbose |= option == 'v';
    }
    for (seeds = seeds ? seeds : QUICK_SEEDS; crashes ? sim.crashes < crashes : done < seeds;
         done++)
        simulate((uint64_t)(first + done));
    printf("%lld seeds, %lld steps, %lld requests, %lld signals and %lld crashes: no failure\n",
           (long long)done, (long long)sim.steps, (long long)sim.requests, (long long)sim.signals,
           (long long)sim.crashes);
    return EXIT_SUCCESS;
}
