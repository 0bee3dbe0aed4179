/* Cloning and deleting, against a stand-in MDS that follows a script of answers and failures. */
#include "mds/api/steps.h"
#include "mds/listener.h"
#include "tests/unit/mds/support_site.h"

#define STATE(name) BH__VOLUME_STATE__##name
#define FAMILY 77
#define SOURCE_ID 1
#define VOLUME_ID 2
#define HANG_UP (-1)
#define MAX_LINES 8

struct line {
    const char *verb; /* that must come next */
    int error;        /* a positive errno, or HANG_UP */
    uint32_t snapshots;
    bool restored; /* the family lists the volume itself */
};

enum job {
    CLONE,
    DELETE,
    DELETE_SNAPSHOT,
    TEND_DELETED
};

/* Lines leave out what they do not need. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* clang-format off */
static const struct script {
    enum job job;
    int result;
    const char *message;
    struct line lines[MAX_LINES];
} scripts[] = {
    {CLONE, 0, "", {{"CLONE_BEGIN"}, {"CLONE", EAGAIN}, {"CLONE", HANG_UP}, {"CLONE"},
                    {"CLONE_FINISH", HANG_UP}, {"CLONE_FINISH"}}},
    {CLONE, -EEXIST, "CLONE_BEGIN", {{"CLONE_BEGIN", EEXIST}}},
    {CLONE, -ENOSPC, "CLONE", {{"CLONE_BEGIN"}, {"CLONE", ENOSPC}, {"CLONE_CANCEL"},
                               {"DELETE_VOLUME"}, {"DELETE_FINISH"}}},
    {CLONE, -ENOENT, "CLONE; the clone's name stays",
     {{"CLONE_BEGIN"}, {"CLONE", ENOENT}, {"CLONE_CANCEL", EIO}}},
    /* A store that has failed may have made it, so nothing is taken back. */
    {CLONE, -EIO, "CLONE; then repeat", {{"CLONE_BEGIN"}, {"CLONE", EIO}}},
    {DELETE, -EIO, "DELETE_VOLUME; then repeat", {{"DELETE_BEGIN"}, {"DELETE_VOLUME", EIO}}},
    {DELETE, -EBUSY, "DELETE_VOLUME",
     {{"DELETE_BEGIN"}, {"DELETE_VOLUME", EBUSY}, {"DELETE_CANCEL"}}},
    {DELETE, -EBUSY, "DELETE_VOLUME; the deletion could not be called off",
     {{"DELETE_BEGIN"}, {"DELETE_VOLUME", HANG_UP}, {"DELETE_VOLUME", EBUSY}}},
    {DELETE, 0, "", {{"DELETE_BEGIN"}, {"DELETE_VOLUME", 0, 3}, {"DELETE_FINISH", EAGAIN, 3},
                     {"DELETE_VOLUME", 0, 2}, {"DELETE_FINISH", 0, 2}}},
    {DELETE_SNAPSHOT, 0, "", {{"DELETE_SNAPSHOT", 0, 1}}},
    {DELETE_SNAPSHOT, -ENOENT, "DELETE_SNAPSHOT",
     {{"DELETE_SNAPSHOT", ENOENT}, {"LIST", 0, 1}, {"DELETE_CANCEL", 0, 1}}},
    {DELETE_SNAPSHOT, 0, "", {{"DELETE_SNAPSHOT", ENOENT}, {"LIST"}, {"DELETE_BEGIN"},
                              {"DELETE_VOLUME"}, {"DELETE_FINISH"}}},
    /* What a restore has brought back is not deleted again. */
    {DELETE_SNAPSHOT, 0, "", {{"DELETE_SNAPSHOT"}, {"LIST", 0, 0, true}, {"DELETE_CANCEL"}}},
    {TEND_DELETED, 0, "", {{"LIST", 0, 0, true}, {"DELETE_CANCEL"}}},
    {TEND_DELETED, 0, "", {{"LIST", 0, 2, true}, {"DELETE_CANCEL"}}},
    {TEND_DELETED, 0, "", {{"LIST", 0, 2}, {"DELETE_CANCEL", 0, 2}}},
    {TEND_DELETED, 0, "", {{"LIST"}, {"DELETE_BEGIN"}, {"DELETE_VOLUME"}, {"DELETE_FINISH"}}},
};
/* clang-format on */

static const struct line *_Atomic next;
static _Atomic uint64_t attached_id;

static Bh__VolumeStatus volume_in(Bh__VolumeState state)
{
    Bh__VolumeStatus volume = BH__VOLUME_STATUS__INIT;
    volume.tenant = "t";
    volume.name = "v";
    volume.family = FAMILY;
    volume.id = VOLUME_ID;
    volume.origin = "source@s";
    volume.origin_id = SOURCE_ID;
    volume.state = state;
    return volume;
}

static const struct line *expect(const Bh__Request *request)
{
    bool of_realm = request->body_case == BH__REQUEST__BODY_ADMIN;
    const char *verb =
        protobuf_c_enum_descriptor_get_value(
            of_realm ? &bh__admin_request__verb__descriptor : &bh__member_request__verb__descriptor,
            of_realm ? (int)request->admin->verb : (int)request->members->verb)
            ->name;
    const struct line *line = next;
    next = line + 1;
    ck_assert_pstr_eq(verb, line->verb);
    if (!of_realm)
        ck_assert_uint_eq(attached_id, g_str_equal(verb, "CLONE") ? SOURCE_ID : VOLUME_ID);
    else if (!g_str_has_suffix(verb, "_BEGIN"))
        ck_assert(request->admin->family == FAMILY && request->admin->volume_id == VOLUME_ID &&
                  request->admin->snapshots == line->snapshots);
    return line;
}

static void on_request(void *context G_GNUC_UNUSED, struct bh_peer *peer,
                       struct bh_session *session G_GNUC_UNUSED, Bh__Request *request)
{
    bool attaches = request->body_case == BH__REQUEST__BODY_ATTACH;
    const struct line *line = attaches ? &(const struct line){.verb = ""} : expect(request);
    if (attaches)
        attached_id = request->attach->volume_id;
    Bh__VolumeInfo info = BH__VOLUME_INFO__INIT;
    info.family = FAMILY;
    info.volume = attached_id;
    Bh__VolumeStatus volume =
        volume_in(g_str_equal(line->verb, "CLONE_BEGIN") ? STATE(CLONING) : STATE(DELETING));
    Bh__AdminReply admin = BH__ADMIN_REPLY__INIT;
    admin.volumes = &(Bh__VolumeStatus *){&volume};
    admin.n_volumes = 1;
    Bh__MemberReply members = BH__MEMBER_REPLY__INIT;
    members.snapshots = line->snapshots;
    Bh__MemberInfo head = BH__MEMBER_INFO__INIT;
    members.members = &(Bh__MemberInfo *){&head};
    members.n_members = line->restored;
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.error = (uint32_t)line->error;
    reply.message = (char *)line->verb;
    reply.volume = &info;
    reply.admin = &admin;
    reply.members = &members;
    if (line->error == HANG_UP)
        bh_peer_close(peer);
    else
        bh_peer_send(peer, &reply);
    bh_peer_request_free(peer, request);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    (void)context, (void)peer, (void)session;
}

static void free_reply(void *reply)
{
    bh__reply__free_unpacked(reply, NULL);
}

static int run_job(enum job job, const char *address, struct bh_error *error)
{
    static struct bh_route realm;
    static struct bh_route family;
    bh_route_init(&realm, address, "mds", NULL);
    bh_route_init(&family, address, "mds", NULL);
    g_autoptr(GPtrArray) replies = g_ptr_array_new_with_free_func(free_reply);
    Bh__Actor actor = BH__ACTOR__INIT;
    struct bh_steps steps = {.realm = &realm,
                             .volume = &family,
                             .terms = {.timeout_ms = BH_SITE_TIMEOUT_MS, .insistent = true},
                             .actor = &actor,
                             .replies = replies,
                             .error = error};
    Bh__AdminRequest begin = BH__ADMIN_REQUEST__INIT;
    Bh__MemberRequest deletion = BH__MEMBER_REQUEST__INIT;
    deletion.verb = BH__MEMBER_REQUEST__VERB__DELETE_SNAPSHOT;
    Bh__VolumeStatus deleted = volume_in(STATE(DELETED));
    const Bh__VolumeStatus *clone;
    int result = job == CLONE          ? bh_steps_clone(&steps, &begin, &clone)
                 : job == DELETE       ? bh_steps_delete(&steps, &begin, NULL)
                 : job == TEND_DELETED ? bh_steps_resume(&steps, &deleted)
                                       : bh_steps_ask_members(&steps, &deleted, &deletion, NULL);
    bh_route_close(&realm);
    bh_route_close(&family);
    return result;
}

START_TEST(takes_an_intent_back_only_after_a_certain_refusal)
{
    const struct script *script = &scripts[_i];
    next = script->lines;
    bh_site_enter();
    bh_site_credential(BH_ROLE_MDS, "mds");
    struct bh_credential credential;
    ck_assert_int_eq(bh_credential_load("mds", &credential, NULL), 0);
    struct bh_listener_options options = {.credential = &credential,
                                          .max_connections = 64,
                                          .max_handshakes = 64,
                                          .handshake_timeout_ms = BH_SITE_TIMEOUT_MS};
    struct bh_listener_handler handler = {NULL, on_request, on_closed};
    struct bh_listener *listener;
    char address[32];
    ck_assert_int_eq(
        bh_listener_start(bh_site_listen(address), &options, &handler, &listener, NULL), 0);

    struct bh_error error = {""};
    ck_assert_int_eq(run_job(script->job, address, &error), script->result);
    ck_assert_msg(g_str_has_prefix(error.text, script->message), "%s", error.text);
    ck_assert_pstr_eq(next->verb, NULL);
    bh_listener_stop(listener);
    bh_credential_clear(&credential);
    bh_site_leave();
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, takes_an_intent_back_only_after_a_certain_refusal, 0,
                        G_N_ELEMENTS(scripts));
}
