#include "suggestion.h"

#include <limits.h>
#include <stdbool.h>
#include <string.h>

#define LONGEST_WORD 32

static unsigned smaller(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

/* How many insertions, deletions, changes and swaps turn one short word into the other. */
static unsigned word_distance(const char *first, const char *second)
{
    size_t rows = strlen(first), columns = strlen(second);
    unsigned cost[LONGEST_WORD + 1][LONGEST_WORD + 1];

    if (rows > LONGEST_WORD || columns > LONGEST_WORD)
        return UINT_MAX;
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (unsigned)(i + j);
                continue;
            }
            bool differ = strncasecmp(first + i - 1, second + j - 1, 1) != 0;
            cost[i][j] =
                smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && first[i - 1] == second[j - 2] && first[i - 2] == second[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

void suggestion_consider(struct suggestion *suggestion, const char *word)
{
    size_t typed = strlen(suggestion->typed);
    bool begun = typed >= 2 && strncasecmp(suggestion->typed, word, typed) == 0;
    unsigned distance = begun ? 1 : word_distance(suggestion->typed, word);

    if (distance <= (typed > 4 ? 2 : 1) && (!suggestion->word || distance < suggestion->distance)) {
        suggestion->word = word;
        suggestion->distance = distance;
    }
}
