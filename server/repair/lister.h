/* Asking a group's targets what they hold. */
#pragma once

#include "server/repair/site.h"
#include "server/repair/window.h"

/* A post, as one chart has it. */
struct bh_scene {
    const struct bh_chart *chart;
    struct bh_post post;
    struct bh_group_view view;
};

/* Borrows from `charts`. False unless they still give the target that slot, by the same assignment.
 */
bool bh_scene_set(struct bh_scene *scene, const struct bh_site *site, const GPtrArray *charts,
                  const struct bh_post *post);

/*
 * Adds to `window` a page of `page_units` from each holder and former holder that answers in good
 * time. Returns whether those suffice; if not, `obstacle` says who is missing.
 */
bool bh_lister_fill(struct bh_agent *agent, const struct bh_scene *scene, uint32_t page_units,
                    struct bh_window *window, struct bh_error *obstacle);

/* The same for the holder of the post's slot alone, which is another target. Returns whether it
 * answered. */
bool bh_lister_ask_holder(struct bh_agent *agent, const struct bh_scene *scene, uint32_t page_units,
                          struct bh_window *window);
