#include "tools/csi/grpc.h"

#include "common/error.h"

#include <malloc.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <string.h>

#define PATH_MAX_BYTES 127
#define CONTENT_TYPE "application/grpc"

/* What precedes each message. */
struct prefix {
    uint8_t compressed;
    uint32_t length_big_endian;
} __attribute__((packed));
_Static_assert(sizeof(struct prefix) == 5, "gRPC fixes it");

struct stream {
    int32_t id;
    char path[PATH_MAX_BYTES + 1];
    bool is_post;
    bool is_grpc;
    bool taken; /* by the service, or refused: what else arrives is dropped */
    struct prefix prefix;
    size_t prefix_bytes;
    uint8_t *message;
    size_t message_bytes;
    GByteArray *reply;
    size_t sent_bytes;
};

struct bh_grpc {
    nghttp2_session *session;
    GHashTable *streams; /* by id */
    bh_grpc_call_fn *on_call;
    void *context;
};

static void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    g_free(memory);
}

static void free_stream(void *data)
{
    struct stream *stream = data;
    wipe_and_free(stream->message);
    g_clear_pointer(&stream->reply, g_byte_array_unref);
    g_free(stream);
}

static struct stream *find(const struct bh_grpc *grpc, int32_t id)
{
    return g_hash_table_lookup(grpc->streams, GINT_TO_POINTER(id));
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){.name = (uint8_t *)name,
                        .value = (uint8_t *)value,
                        .namelen = strlen(name),
                        .valuelen = strlen(value)};
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *grpc G_GNUC_UNUSED)
{
    struct stream *stream = source->ptr;
    size_t length = MIN(room, stream->reply->len - stream->sent_bytes);
    memcpy(buffer, stream->reply->data + stream->sent_bytes, length);
    stream->sent_bytes += length;
    if (stream->sent_bytes < stream->reply->len)
        return (ssize_t)length;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    nghttp2_nv status = header("grpc-status", "0");
    return nghttp2_submit_trailer(session, id, &status, 1) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                               : (ssize_t)length;
}

static void send_reply(struct bh_grpc *grpc, struct stream *stream, GBytes *reply)
{
    size_t length = 0;
    const uint8_t *data = reply ? g_bytes_get_data(reply, &length) : NULL;
    struct prefix prefix = {.length_big_endian = GUINT32_TO_BE(length)};
    stream->reply = g_byte_array_append(g_byte_array_new(), (uint8_t *)&prefix, sizeof prefix);
    g_byte_array_append(stream->reply, data, (guint)length);
    const nghttp2_nv headers[] = {header(":status", "200"), header("content-type", CONTENT_TYPE)};
    nghttp2_data_provider body = {.source.ptr = stream, .read_callback = read_reply};
    nghttp2_submit_response(grpc->session, stream->id, headers, G_N_ELEMENTS(headers), &body);
}

static void send_failure(struct bh_grpc *grpc, struct stream *stream, enum bh_grpc_code code,
                         const char *text)
{
    stream->taken = true;
    char number[12];
    snprintf(number, sizeof number, "%d", code);
    g_autofree char *valid = g_strstrip(g_utf8_make_valid(text, -1));
    g_autofree char *escaped = g_uri_escape_string(valid, " !\"#$&'()*+,/:;<=>?@[]`", FALSE);
    const nghttp2_nv headers[] = {header(":status", "200"), header("content-type", CONTENT_TYPE),
                                  header("grpc-status", number), header("grpc-message", escaped)};
    nghttp2_submit_response(grpc->session, stream->id, headers, G_N_ELEMENTS(headers), NULL);
}

void bh_grpc_answer(struct bh_grpc *grpc, int32_t id, enum bh_grpc_code code, const char *text,
                    GBytes *reply)
{
    struct stream *stream = find(grpc, id);
    if (stream && code == BH_GRPC_OK)
        send_reply(grpc, stream, reply);
    else if (stream)
        send_failure(grpc, stream, code, text);
}

static int on_begin(nghttp2_session *session G_GNUC_UNUSED, const nghttp2_frame *frame, void *data)
{
    struct bh_grpc *grpc = data;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    /* nghttp2 refuses those beyond BH_GRPC_MAX_STREAMS before this. */
    struct stream *stream = g_new0(struct stream, 1);
    stream->id = frame->hd.stream_id;
    g_hash_table_insert(grpc->streams, GINT_TO_POINTER(stream->id), stream);
    return 0;
}

/* nghttp2 ends names and values with a NUL. */
static int on_header(nghttp2_session *session G_GNUC_UNUSED, const nghttp2_frame *frame,
                     const uint8_t *name, size_t name_length G_GNUC_UNUSED, const uint8_t *value,
                     size_t value_length G_GNUC_UNUSED, uint8_t flags G_GNUC_UNUSED, void *grpc)
{
    struct stream *stream = find(grpc, frame->hd.stream_id);
    const char *text = (const char *)value;
    if (!stream)
        return 0;
    if (g_str_equal(name, ":path"))
        g_strlcpy(stream->path, text, sizeof stream->path);
    else if (g_str_equal(name, ":method"))
        stream->is_post = g_str_equal(text, "POST");
    else if (g_str_equal(name, "content-type"))
        stream->is_grpc = g_str_equal(text, CONTENT_TYPE) ||
                          g_str_has_prefix(text, CONTENT_TYPE "+proto") ||
                          g_str_has_prefix(text, CONTENT_TYPE ";");
    return 0;
}

static int on_data(nghttp2_session *session G_GNUC_UNUSED, uint8_t flags G_GNUC_UNUSED, int32_t id,
                   const uint8_t *data, size_t length, void *grpc)
{
    struct stream *stream = find(grpc, id);
    if (!stream || stream->taken)
        return 0;
    size_t head = MIN(length, sizeof stream->prefix - stream->prefix_bytes);
    memcpy((uint8_t *)&stream->prefix + stream->prefix_bytes, data, head);
    stream->prefix_bytes += head;
    if (stream->prefix_bytes < sizeof stream->prefix)
        return 0;

    size_t wanted = GUINT32_FROM_BE(stream->prefix.length_big_endian);
    if (stream->prefix.compressed) {
        send_failure(grpc, stream, BH_GRPC_UNIMPLEMENTED,
                     "the request is compressed: send it plain");
    } else if (wanted > BH_GRPC_MESSAGE_MAX_BYTES) {
        send_failure(grpc, stream, BH_GRPC_RESOURCE_EXHAUSTED,
                     "the request has more than 64 KiB: shorten its Secret or parameters");
    } else if (length - head > wanted - stream->message_bytes) {
        send_failure(grpc, stream, BH_GRPC_UNIMPLEMENTED, "a call takes one message: send no more");
    } else {
        stream->message = stream->message ?: g_malloc(wanted + 1);
        memcpy(stream->message + stream->message_bytes, data + head, length - head);
        stream->message_bytes += length - head;
    }
    return 0;
}

static int on_frame(nghttp2_session *session G_GNUC_UNUSED, const nghttp2_frame *frame, void *data)
{
    struct bh_grpc *grpc = data;
    struct stream *stream = find(grpc, frame->hd.stream_id);
    bool ends = (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS) &&
                (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    if (!ends || !stream || stream->taken)
        return 0;
    if (!stream->is_post || !stream->is_grpc) {
        send_failure(grpc, stream, BH_GRPC_INTERNAL, "this is no gRPC call: POST " CONTENT_TYPE);
    } else if (!stream->message ||
               stream->message_bytes < GUINT32_FROM_BE(stream->prefix.length_big_endian)) {
        send_failure(grpc, stream, BH_GRPC_INTERNAL, "the request was cut short: send it again");
    } else {
        uint8_t *bytes = g_steal_pointer(&stream->message);
        g_autoptr(GBytes) message =
            g_bytes_new_with_free_func(bytes, stream->message_bytes, wipe_and_free, bytes);
        stream->taken = true;
        grpc->on_call(grpc->context, stream->id, stream->path, message);
    }
    return 0;
}

static int on_close(nghttp2_session *session G_GNUC_UNUSED, int32_t id, uint32_t why G_GNUC_UNUSED,
                    void *data)
{
    struct bh_grpc *grpc = data;
    g_hash_table_remove(grpc->streams, GINT_TO_POINTER(id));
    return 0;
}

struct bh_grpc *bh_grpc_new(bh_grpc_call_fn *on_call, void *context)
{
    struct bh_grpc *grpc = g_new(struct bh_grpc, 1);
    *grpc = (struct bh_grpc){.streams = g_hash_table_new_full(NULL, NULL, NULL, free_stream),
                             .on_call = on_call,
                             .context = context};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bh_assert(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    /* Go's callers may give the socket's path as :authority, which HTTP's rules would refuse. */
    nghttp2_option_set_no_http_messaging(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);
    bh_assert(nghttp2_session_server_new2(&grpc->session, callbacks, grpc, option) == 0);
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, BH_GRPC_MAX_STREAMS};
    bh_assert(nghttp2_submit_settings(grpc->session, NGHTTP2_FLAG_NONE, &limit, 1) == 0);
    return grpc;
}

void bh_grpc_free(struct bh_grpc *grpc)
{
    nghttp2_session_del(grpc->session);
    g_hash_table_unref(grpc->streams);
    g_free(grpc);
}

int bh_grpc_receive(struct bh_grpc *grpc, const uint8_t *data, size_t length)
{
    return nghttp2_session_mem_recv(grpc->session, data, length) < 0 ? -EPROTO : 0;
}

ssize_t bh_grpc_output(struct bh_grpc *grpc, const uint8_t **data)
{
    ssize_t length = nghttp2_session_mem_send(grpc->session, data);
    return length < 0 ? -EPROTO : length;
}

bool bh_grpc_is_over(struct bh_grpc *grpc)
{
    return !nghttp2_session_want_read(grpc->session) && !nghttp2_session_want_write(grpc->session);
}
