/* `bulkhead __complete WORD...`, which the shells' completion functions run. */
#pragma once

/*
 * Prints what the last word could become, one choice a line, or ":files" for the names of files.
 * It reads no file and asks no realm.
 */
void bh_complete(char *const *words, int count);
