#include "tests/sim/change.h"

void change_add_edit(struct change *change, struct edit edit)
{
    bh_assert(change->edit_count < G_N_ELEMENTS(change->edits));
    change->edits[change->edit_count++] = edit;
}

size_t change_inodes(const struct change *change, uint32_t inos[BH_OP_MAX_INODES])
{
    size_t count = 0;
    for (size_t i = 0; i < change->edit_count; i++) {
        /* Only a rename within a directory names an inode twice, and it does so in a row. */
        if (!count || inos[count - 1] != change->edits[i].ino)
            inos[count++] = change->edits[i].ino;
    }
    return count;
}

void change_trace(const struct change *change, const char *what)
{
    static const char *const kinds[] = {"create", "remove", "rename", "write", "append"};
    if (!sim.tracing)
        return;
    g_autoptr(GString) edits = g_string_new("");
    for (const struct edit *edit = change->edits; edit < change->edits + change->edit_count; edit++)
        g_string_append_printf(edits, " i%u[%u]=%u", edit->ino, edit->slot, edit->after);
    sim_print("h%u change %u %s: %s%s", change->host, change->id, what, kinds[change->kind],
              edits->str);
}
