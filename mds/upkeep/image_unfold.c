/* Making each layer of an image whole, from its base. */
#include "mds/upkeep/image.h"

#include "common/log.h"
#include "common/order.h"
#include "mds/store/overlay.h"

struct unfolded {
    struct bh_image_whole whole;
    struct bh_image *made; /* counted by `uses`; NULL if `whole` is borrowed */
    struct unfolded *lender;
    size_t uses; /* by layers that are yet to be made, and by borrowers */
};

struct reading {
    struct bh_image_whole from;
    struct bh_image_pair pair;
    bool has_pair;
};

static struct reading start_reading(struct bh_image_whole from)
{
    struct reading reading = {.from = from};
    reading.has_pair =
        bh_image_seek(from.image, from.database, (struct bh_slice){0}, &reading.pair) &&
        reading.pair.database == from.database;
    return reading;
}

static void read_on(struct reading *reading)
{
    reading->has_pair = bh_image_next(reading->from.image, &reading->pair) &&
                        reading->pair.database == reading->from.database;
}

static struct bh_image *merge(struct reading base, struct reading changes)
{
    uint64_t database = changes.from.database;
    g_autoptr(GByteArray) piece = bh_image_begin(0, &(struct bh_layer){.database = database}, 1);
    /* Unlike a GByteArray, it can pass 4 GiB. */
    GString *bytes = g_string_new_len((const char *)piece->data, piece->len);
    while (base.has_pair || changes.has_pair) {
        int order = changes.has_pair ? -1 : 1;
        if (base.has_pair && changes.has_pair)
            order = bh_slice_compare(changes.pair.key, base.pair.key);
        struct bh_image_pair pair = order <= 0 ? changes.pair : base.pair;
        pair.database = database;
        if (!pair.deletes) {
            bh_image_add(g_byte_array_set_size(piece, 0), &pair);
            g_string_append_len(bytes, (const char *)piece->data, piece->len);
        }
        if (order <= 0)
            read_on(&changes);
        if (order >= 0)
            read_on(&base);
    }
    g_autoptr(GBytes) whole = g_string_free_to_bytes(bytes);
    struct bh_image *image = NULL;
    bh_assert(bh_image_parse(whole, 0, &image) == 0);
    return image;
}

static void release(struct unfolded *unfolded)
{
    for (; unfolded && !--unfolded->uses; unfolded = unfolded->lender)
        g_clear_pointer(&unfolded->made, bh_image_free);
}

static struct unfolded *find(const struct bh_image *image, struct unfolded *all, uint64_t database)
{
    guint index;
    return g_array_binary_search((GArray *)bh_image_layers(image), &database, bh_compare_u64,
                                 &index)
               ? all + index
               : NULL;
}

void bh_image_unfold(const struct bh_image *image, bh_image_visit *visit, void *context)
{
    const GPtrArray *descent = bh_image_descent(image);
    g_autofree struct unfolded *all = g_new0(struct unfolded, descent->len);
    for (guint i = 0; i < descent->len; i++) {
        const struct bh_layer *layer = descent->pdata[i];
        find(image, all, layer->database)->uses++;
        if (layer->base)
            find(image, all, layer->base)->uses++;
    }
    uint64_t last_database = 0;
    for (guint i = 0; i < descent->len; i++) {
        const struct bh_layer *layer = descent->pdata[i];
        struct unfolded *own = find(image, all, layer->database);
        struct unfolded *base = find(image, all, layer->base);
        own->whole = (struct bh_image_whole){.image = image, .database = layer->database};
        struct reading changes = start_reading(own->whole);
        if (base && changes.has_pair) {
            own->whole.image = own->made = merge(start_reading(base->whole), changes);
            release(base);
        } else if (base) {
            own->whole = base->whole;
            own->lender = base;
        }
        own->whole.same = own->whole.database == last_database;
        last_database = own->whole.database;
        visit(context, layer, own->whole);
        release(own);
    }
}
