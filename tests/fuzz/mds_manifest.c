/* A backup's manifest: as given, spliced into a sound one, and each again with a true checksum. */
#include "mds/upkeep/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse(struct bh_slice text)
{
    g_auto(bh_manifest_t) manifest = {0};
    if (bh_manifest_parse(text, &manifest))
        return;
    bh_assert(manifest.backup && !bh_manifest_file(&manifest, manifest.files->len - 1)->family);
    g_autofree char *once = bh_manifest_format(&manifest);
    g_auto(bh_manifest_t) again = {0};
    bh_assert(bh_manifest_parse((struct bh_slice){once, strlen(once)}, &again) == 0);
    g_autofree char *twice = bh_manifest_format(&again);
    bh_assert(strcmp(once, twice) == 0);
}

static void parse_both_ways(struct bh_slice text)
{
    parse(text);
    json_auto_t *object = json_loadb(text.data, text.length, 0, NULL);
    if (!json_is_object(object))
        return;
    g_autofree char *sealed = bh_manifest_seal(object);
    parse((struct bh_slice){sealed, strlen(sealed)});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    parse_both_ways((struct bh_slice){data, size});
    g_auto(bh_manifest_t)
        sound = {.backup = 1, .files = g_array_new(FALSE, TRUE, sizeof(struct bh_manifest_file))};
    sound.volumes = g_array_new(FALSE, TRUE, sizeof(struct bh_manifest_volume));
    g_array_append_vals(sound.volumes, &(struct bh_manifest_volume){.family = 2, .name = "a/b"}, 1);
    g_array_set_size(sound.files, 2);
    *bh_manifest_file(&sound, 0) = (struct bh_manifest_file){.family = 2, .volume = "a/b"};
    g_autofree char *formatted = bh_manifest_format(&sound);
    g_autoptr(GString) text = g_string_new(formatted);
    size_t at = (size_t)(data[0] << 8 | data[1]) % text->len;
    g_string_erase(text, (gssize)at, (gssize)MIN(data[2], text->len - at));
    g_string_insert_len(text, (gssize)at, (const char *)data + 3, (gssize)size - 3);
    parse_both_ways((struct bh_slice){text->str, text->len});
    return 0;
}
