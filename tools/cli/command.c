#include "tools/cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define GETOPT_WORD 1
#define GETOPT_FIRST_OPTION 256
#define GLOBAL_OPTIONS (BH_OPTION_BIT(CONFIG) | BH_OPTION_BIT(HELP) | BH_OPTION_BIT(VERSION))

static int take_option(struct bh_call *call, int code, const char *word, struct bh_error *error)
{
    if (code == ':')
        return bh_fail(error, -EINVAL, "%s needs a value: add one after it", word);
    if (code == '?')
        return bh_fail(error, -EINVAL, "'%s' is not an option: use --help to see the options",
                       word);

    int index = code == 'h' ? BH_OPTION_HELP : code - GETOPT_FIRST_OPTION;
    const struct bh_option_spec *spec = &bh_options[index];
    if (spec->value && call->option[index])
        return bh_fail(error, -EINVAL, "--%s is given twice: keep one", spec->name);
    if (spec->value && !*optarg)
        return bh_fail(error, -EINVAL, "--%s is empty: give it a value", spec->name);
    call->option[index] = spec->value ? optarg : "";
    return 0;
}

static int split(int argc, char **argv, struct bh_call *call, struct bh_error *error)
{
    struct option table[BH_OPTION_COUNT + 1] = {{0}};
    for (int i = 0; i < BH_OPTION_COUNT; i++)
        table[i] = (struct option){bh_options[i].name,
                                   bh_options[i].value ? required_argument : no_argument, NULL,
                                   GETOPT_FIRST_OPTION + i};
    opterr = 0;
    optind = 0;
    for (;;) {
        const char *word = argv[MAX(optind, 1)];
        int code = getopt_long(argc, argv, "-:h", table, NULL);
        if (code < 0)
            break;
        if (code == GETOPT_WORD)
            g_ptr_array_add(call->arguments, optarg);
        else if (take_option(call, code, word, error) < 0)
            return -EINVAL;
    }
    for (int i = optind; i < argc; i++)
        g_ptr_array_add(call->arguments, argv[i]);
    return 0;
}

static int find_command(struct bh_call *call, struct bh_error *error)
{
    const char *noun = bh_call_argument(call, 0);
    const char *verb = bh_call_argument(call, 1);
    bool help = call->option[BH_OPTION_HELP];
    if (!noun)
        return help ? 0 : bh_fail(error, -EINVAL, "name a command: 'bulkhead --help' lists them");

    g_autoptr(GString) verbs = g_string_new(NULL);
    for (const struct bh_command *command = bh_commands(); command->noun; command++) {
        if (strcmp(command->noun, noun) != 0)
            continue;
        call->noun = noun;
        if (!command->verb || g_strcmp0(command->verb, verb) == 0) {
            call->command = command;
            g_ptr_array_remove_range(call->arguments, 0, command->verb ? 2 : 1);
            return 0;
        }
        g_string_append_printf(verbs, "%s%s", verbs->len ? ", " : "", command->verb);
    }
    if (!call->noun)
        return bh_fail(error, -EINVAL, "'%s' is not a command: 'bulkhead --help' lists them", noun);
    if (verb)
        return bh_fail(error, -EINVAL, "'%s %s' is not a command: after '%s' write one of %s", noun,
                       verb, noun, verbs->str);
    return help ? 0 : bh_fail(error, -EINVAL, "after '%s' write one of %s", noun, verbs->str);
}

static int check_use(const struct bh_call *call, struct bh_error *error)
{
    const struct bh_command *command = call->command;
    g_autofree char *usage = bh_help_usage(command);
    bh_option_set allowed = command->required_options | command->other_options | GLOBAL_OPTIONS;
    for (int i = 0; i < BH_OPTION_COUNT; i++) {
        const struct bh_option_spec *spec = &bh_options[i];
        if (call->option[i] && !(allowed >> i & 1))
            return bh_fail(error, -EINVAL, "--%s does not go with '%s': leave it out", spec->name,
                           usage);
        if (!call->option[i] && (command->required_options >> i & 1))
            return bh_fail(error, -EINVAL, "--%s is missing: write %s", spec->name, usage);
    }
    if (call->arguments->len < command->least_arguments)
        return bh_fail(error, -EINVAL, "an argument is missing: write %s", usage);
    if (call->arguments->len > command->most_arguments)
        return bh_fail(error, -EINVAL, "'%s' is one argument too many: write %s",
                       bh_call_argument(call, command->most_arguments), usage);
    for (unsigned i = 0; i < call->arguments->len; i++)
        if (!*bh_call_argument(call, i))
            return bh_fail(error, -EINVAL, "an argument is empty: write %s", usage);
    return 0;
}

int bh_call_parse(int argc, char **argv, struct bh_call *call, struct bh_error *error)
{
    *call = (struct bh_call){.arguments = g_ptr_array_new()};
    int rc = split(argc, argv, call, error);
    if (rc < 0 || call->option[BH_OPTION_VERSION])
        return rc;
    if (g_strcmp0(bh_call_argument(call, 0), "help") == 0) {
        g_ptr_array_remove_index(call->arguments, 0);
        call->option[BH_OPTION_HELP] = "";
    }
    rc = find_command(call, error);
    if (rc < 0 || call->option[BH_OPTION_HELP])
        return rc;
    return check_use(call, error);
}

int bh_command_run(const struct bh_call *call, struct bh_error *error)
{
    if (call->option[BH_OPTION_VERSION])
        puts("bulkhead " BH_VERSION);
    else if (call->option[BH_OPTION_HELP])
        bh_help_print(call);
    else
        return call->command->run(call, error);
    return 0;
}

void bh_call_clear(struct bh_call *call)
{
    g_clear_pointer(&call->arguments, g_ptr_array_unref);
}

const char *bh_call_argument(const struct bh_call *call, unsigned index)
{
    return index < call->arguments->len ? call->arguments->pdata[index] : NULL;
}
