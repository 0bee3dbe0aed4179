/* The input is a file that a person saved: a config file, any text, or a secret's line. */
#include "common/config.h"
#include "common/text.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void load_config(const char *path)
{
    g_autofree char *name = NULL;
    g_autoptr(GPtrArray) targets = NULL;
    uint64_t size_bytes = 0;
    const struct bh_config_key keys[] = {
        {"a", BH_CONFIG_TEXT, false, &name, 0, 0},
        {"b", BH_CONFIG_PATHS, false, &targets, 0, 0},
        {"c", BH_CONFIG_SIZE, false, &size_bytes, 0, 0},
    };
    struct bh_error error;
    if (bh_config_load(path, keys, G_N_ELEMENTS(keys), &error) < 0)
        return;
    g_autofree char *peeked = bh_config_peek(path, "a");
    bh_assert(g_strcmp0(name, peeked) == 0 && bh_config_check_form(path, &error) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("saved", MFD_CLOEXEC);
    bh_assert(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    load_config(path);
    g_autofree char *text = NULL;
    if (bh_text_load(path, size, &text, NULL) == 0) {
        g_autofree char *again = g_strdup(text);
        bh_text_tidy(again);
        bh_assert(g_utf8_validate(text, -1, NULL) && !strchr(text, '\r') && !strcmp(text, again));
    }
    close(fd);

    g_autofree char *line = size ? g_memdup2(data, size) : g_malloc(1);
    size_t length = size;
    if (bh_text_secret("line", "secret", line, &length, NULL) == 0)
        bh_assert(length <= size && !memchr(line, '\0', length));
    return 0;
}
