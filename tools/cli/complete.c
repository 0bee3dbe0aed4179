#include "tools/cli/complete.h"

#include "tools/cli/command.h"

#include <stdio.h>
#include <string.h>

/* What the finished words say. */
struct line {
    const char *noun;
    const struct bh_command *command;
    unsigned word_count;                  /* of the command's name, and then of its arguments */
    const struct bh_option_spec *pending; /* its value comes next */
};

static const struct bh_option_spec *find_option(const char *word)
{
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    for (int i = 0; g_str_has_prefix(name, "--") && i < BH_OPTION_COUNT; i++)
        if (g_str_equal(bh_options[i].name, name + 2))
            return &bh_options[i];
    return NULL;
}

static const struct bh_command *find_command(const char *noun, const char *verb)
{
    for (const struct bh_command *command = bh_commands(); command->noun; command++)
        if (g_str_equal(command->noun, noun) && g_strcmp0(command->verb, verb) == 0)
            return command;
    return NULL;
}

static void take_word(struct line *line, const char *word)
{
    if (line->pending) {
        line->pending = NULL;
    } else if (*word == '-') {
        const struct bh_option_spec *spec = find_option(word);
        line->pending = spec && spec->value && !strchr(word, '=') ? spec : NULL;
    } else if (line->command) {
        line->word_count++;
    } else if (line->noun || !g_str_equal(word, "help")) {
        line->command = line->noun ? find_command(line->noun, word) : find_command(word, NULL);
        line->noun = line->noun ? line->noun : word;
        line->word_count = line->command ? 0 : line->word_count + 1;
    }
}

static void offer(const char *choice, const char *start)
{
    if (choice && g_str_has_prefix(choice, start))
        puts(choice);
}

/* `kind` is what help calls the value or argument. */
static void offer_value(const char *kind, const char *start)
{
    if (g_regex_match_simple("\\b(FILE|PATH|DIR|TARGET|SOURCE|DESTINATION)\\b", kind,
                             G_REGEX_DEFAULT, G_REGEX_MATCH_DEFAULT)) {
        puts(":files");
    } else if (g_ascii_islower(*kind) && strchr(kind, '|')) {
        g_auto(GStrv) choices = g_strsplit(kind, "|", -1);
        for (char **choice = choices; *choice; choice++)
            offer(*choice, start);
    }
}

static void offer_options(const struct bh_command *command, const char *start)
{
    bh_option_set options = BH_OPTION_BIT(CONFIG) | BH_OPTION_BIT(HELP);
    options |=
        command ? command->required_options | command->other_options : BH_OPTION_BIT(VERSION);
    for (int i = 0; i < BH_OPTION_COUNT; i++) {
        g_autofree char *choice = g_strconcat("--", bh_options[i].name, NULL);
        if (options >> i & 1)
            offer(choice, start);
    }
}

static void offer_argument(const struct bh_command *command, unsigned index, const char *start)
{
    g_auto(GStrv) kinds = g_strsplit(command->arguments, " ", -1);
    unsigned count = g_strv_length(kinds);
    if (count > 0 && index < command->most_arguments)
        offer_value(kinds[MIN(index, count - 1)], start);
}

static void offer_commands(const char *noun, const char *start)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (const struct bh_command *command = bh_commands(); command->noun; command++) {
        if (!noun && g_hash_table_add(seen, (char *)command->noun))
            offer(command->noun, start);
        else if (noun && g_str_equal(command->noun, noun))
            offer(command->verb, start);
    }
}

void bh_complete(char *const *words, int count)
{
    struct line line = {0};
    for (int i = 0; i < count - 1; i++)
        take_word(&line, words[i]);
    const char *last = words[count - 1];
    const struct bh_option_spec *joined = strchr(last, '=') ? find_option(last) : NULL;
    if (line.pending)
        offer_value(line.pending->value, last);
    else if (joined && joined->value)
        offer_value(joined->value, strchr(last, '=') + 1);
    else if (*last == '-')
        offer_options(line.command, last);
    else if (line.command)
        offer_argument(line.command, line.word_count, last);
    else if (line.word_count < 2)
        offer_commands(line.noun, last);
}
