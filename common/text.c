#include "common/text.h"

#include <glib.h>
#include <string.h>

static bool is_blank(gunichar character)
{
    return g_unichar_isspace(character) || character == 0xfeff || character == 0x200b ||
           character == 0x200e || character == 0x200f || character == 0x2060;
}

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

int bh_text_check(const char *origin, const char *text, size_t length, struct bh_error *error)
{
    const char *bad = NULL;
    if (g_utf8_validate_len(text, length, &bad))
        return 0;
    unsigned line = 1;
    for (const char *at = text; at < bad; at++)
        line += ends_line(at);
    return bh_fail(error, -EINVAL, "%s, line %u: this is not UTF-8 text: save it as UTF-8", origin,
                   line);
}

/* Moves what lies between the blanks to `to`, which is not after `start`, and returns its end. */
static char *move_trimmed(char *to, const char *start, const char *end)
{
    while (start < end && is_blank(g_utf8_get_char(start)))
        start = g_utf8_next_char(start);
    while (start < end && is_blank(g_utf8_get_char(g_utf8_prev_char(end))))
        end = g_utf8_prev_char(end);
    memmove(to, start, (size_t)(end - start));
    return to + (end - start);
}

char *bh_text_trim(char *text)
{
    *move_trimmed(text, text, text + strlen(text)) = '\0';
    return text;
}

void bh_text_tidy(char *text)
{
    char *to = text;
    for (const char *start = text; *start;) {
        const char *end = start;
        while (*end && !ends_line(end))
            end++;
        to = move_trimmed(to, start, end);
        start = *end ? end + 1 : end;
        if (start != end)
            *to++ = '\n';
    }
    *to = '\0';
}

unsigned bh_text_odd_blank(const char *text)
{
    for (; *text; text = g_utf8_next_char(text))
        if (*text != ' ' && *text != '\t' && is_blank(g_utf8_get_char(text)))
            return g_utf8_get_char(text);
    return 0;
}

int bh_text_read(FILE *file, const char *origin, size_t most_bytes, char **text,
                 struct bh_error *error)
{
    g_autofree char *bytes = g_malloc(most_bytes + 1);
    size_t length = fread(bytes, 1, most_bytes + 1, file);
    if (ferror(file))
        return bh_fail(error, -EIO, "cannot read %s: %m; check the path", origin);
    if (length > most_bytes)
        return bh_fail(error, -EFBIG, "%s has more than %zu bytes: check the path", origin,
                       most_bytes);
    if (bh_text_check(origin, bytes, length, error) < 0)
        return -EINVAL;
    bytes[length] = '\0';
    bh_text_tidy(bytes);
    *text = bh_text_trim(g_steal_pointer(&bytes));
    return 0;
}

int bh_text_load(const char *path, size_t most_bytes, char **text, struct bh_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return bh_fail(error, errno == ENOENT ? -ENOENT : -EIO,
                       "cannot read %s: %m; check the path", path);
    int rc = bh_text_read(file, path, most_bytes, text, error);
    fclose(file);
    return rc;
}

/* A secret need not be UTF-8, so the bytes at `at` may be no character. */
static bool is_blank_at(const char *at, const char *end)
{
    gunichar character = at ? g_utf8_get_char_validated(at, end - at) : 0;
    return g_unichar_validate(character) && is_blank(character);
}

int bh_text_secret(const char *origin, const char *what, char *line, size_t *length,
                   struct bh_error *error)
{
    if (*length >= strlen(BH_UTF8_MARK) && !memcmp(line, BH_UTF8_MARK, strlen(BH_UTF8_MARK))) {
        *length -= strlen(BH_UTF8_MARK);
        memmove(line, line + strlen(BH_UTF8_MARK), *length);
    }
    size_t kept = 0;
    while (kept < *length && line[kept] != '\r' && line[kept] != '\n')
        kept++;
    *length = kept;
    bool utf16 = kept >= 2 && (!memcmp(line, "\xff\xfe", 2) || !memcmp(line, "\xfe\xff", 2));
    if (utf16 || memchr(line, '\0', kept))
        return bh_fail(error, -EINVAL, "%s, line 1: the %s is not UTF-8 text: save it as UTF-8",
                       origin, what);
    const char *end = line + kept;
    if (kept && (is_blank_at(line, end) || is_blank_at(g_utf8_find_prev_char(line, end), end)))
        return bh_fail(error, -EINVAL,
                       "%s, line 1: the %s starts or ends with white space: remove that", origin,
                       what);
    return 0;
}
