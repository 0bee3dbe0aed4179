#include "tools/cli/command.h"

#include <stdio.h>
#include <string.h>

static char *spell_option(int index)
{
    const struct bh_option_spec *spec = &bh_options[index];
    return g_strconcat("--", spec->name, spec->value ? " " : NULL, spec->value, NULL);
}

static char *spell_command(const struct bh_command *command)
{
    return g_strjoin(" ", command->noun, command->verb, NULL);
}

char *bh_help_usage(const struct bh_command *command)
{
    g_autofree char *name = spell_command(command);
    GString *usage = g_string_new(NULL);
    g_string_printf(usage, "bulkhead %s%s%s", name, *command->arguments ? " " : "",
                    command->arguments);
    for (int i = 0; i < BH_OPTION_COUNT; i++) {
        if (!(command->required_options >> i & 1))
            continue;
        g_autofree char *option = spell_option(i);
        g_string_append_printf(usage, " %s", option);
    }
    return g_string_free(usage, FALSE);
}

static void print_options(bh_option_set options)
{
    puts("\nOptions:");
    options |= BH_OPTION_BIT(CONFIG) | BH_OPTION_BIT(HELP);
    for (int i = 0; i < BH_OPTION_COUNT; i++) {
        if (!(options >> i & 1))
            continue;
        g_autofree char *option = spell_option(i);
        printf("  %-28s %s\n", option, bh_options[i].help);
    }
}

void bh_help_print(const struct bh_call *call)
{
    if (call->command) {
        g_autofree char *usage = bh_help_usage(call->command);
        printf("Usage: %s [OPTION...]\n\n%s.\n", usage, call->command->summary);
        print_options(call->command->required_options | call->command->other_options);
        return;
    }
    puts("Usage: bulkhead COMMAND [ARGUMENT...] [OPTION...]\n\nCommands:");
    for (const struct bh_command *command = bh_commands(); command->noun; command++) {
        if (call->noun && strcmp(call->noun, command->noun) != 0)
            continue;
        g_autofree char *name = spell_command(command);
        printf("  %-24s %s\n", name, command->summary);
    }
    print_options(BH_OPTION_BIT(VERSION));
    puts("\nEach command has its own --help.");
}
