#include "tools/cli/files.h"

#include "common/text.h"

#include <glib.h>
#include <string.h>
#include <sys/stat.h>

#define CONFIG_MAX_BYTES (64 << 10)

bool bh_file_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

int bh_file_replace(const char *path, const char *text, struct bh_error *error)
{
    g_autoptr(GError) problem = NULL;
    if (!g_file_set_contents_full(path, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0644, &problem))
        return bh_fail(error, -EIO, "%s; check the directory's owner and free space",
                       problem->message);
    return 0;
}

int bh_directory_make(const char *path, mode_t mode, struct bh_error *error)
{
    if (g_mkdir_with_parents(path, (int)mode) < 0)
        return bh_fail(error, -EIO, "cannot make the directory %s: %m; choose another path", path);
    return 0;
}

bool bh_directory_is_empty(const char *path, const char *ignored_prefix)
{
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    if (!directory)
        return !bh_file_exists(path);
    for (const char *name; (name = g_dir_read_name(directory));)
        if (strcmp(name, "lost+found") != 0 &&
            !(ignored_prefix && g_str_has_prefix(name, ignored_prefix)))
            return false;
    return true;
}

int bh_file_set_key(const char *path, const char *key, const char *value, struct bh_error *error)
{
    g_autofree char *old = NULL;
    int rc = bh_text_load(path, CONFIG_MAX_BYTES, &old, error);
    if (rc < 0)
        return rc;
    g_autofree char *pattern = g_strdup_printf("^[ \\t]*%s[ \\t]*[=:].*\\n?", key);
    g_autoptr(GRegex) line = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_CASELESS, 0, NULL);
    g_autofree char *rest = g_regex_replace_literal(line, old, -1, 0, "", 0, NULL);
    if (!rest || !*rest)
        return bh_fail(error, -EINVAL, "%s is damaged: undo any change to it", path);
    g_autofree char *text = g_strdup_printf("%s\n%s = %s\n", g_strchomp(rest), key, value);
    return bh_file_replace(path, text, error);
}
