/* Finds the known word that a mistyped one was meant to be. */
#pragma once

struct suggestion {
    const char *typed;
    const char *word; /* NULL while none has been close enough */
    unsigned distance;
};

void suggestion_consider(struct suggestion *suggestion, const char *word);
