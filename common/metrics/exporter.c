#include "common/metrics/exporter.h"

#include "common/address.h"
#include "common/metrics/process.h"

#include <microhttpd.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define MAX_CONNECTIONS 16
#define MAX_CONNECTIONS_PER_ADDRESS 8
#define HEAD_BYTES 16384
#define SILENCE_S 10

struct bh_exporter {
    struct MHD_Daemon *daemon;
    const char *program;
    bh_exporter_collect *collect;
    void *context;
    double started_s;
};

static enum MHD_Result send_response(struct MHD_Connection *http, unsigned status,
                                     const char *media, struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, media);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    /* A scraper that kept its connection would hold one of few places, and wake us to time out. */
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    enum MHD_Result result = MHD_queue_response(http, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *http, unsigned status)
{
    static const char text[] = "This address serves only GET /metrics.\n";
    return send_response(
        http, status, "text/plain",
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT));
}

static enum MHD_Result send_page(struct bh_exporter *exporter, struct MHD_Connection *http)
{
    struct bh_metrics *page = bh_metrics_new();
    bh_metrics_gauge(page, "bulkhead_build_info", "Always 1; the labels tell what runs here.",
                     BH_LABELS("program", exporter->program, "version", BH_VERSION), 1);
    bh_metrics_process(page, exporter->started_s);
    exporter->collect(exporter->context, page);
    GString *text = bh_metrics_finish(page);
    size_t length = text->len;
    char *body = g_string_free(text, FALSE);
    struct MHD_Response *response =
        MHD_create_response_from_buffer_with_free_callback(length, body, g_free);
    if (!response)
        g_free(body);
    return send_response(http, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", response);
}

/* Answers at the first call, when the head has arrived, so no body is ever read. */
static enum MHD_Result on_request(void *exporter, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version G_GNUC_UNUSED,
                                  const char *upload G_GNUC_UNUSED,
                                  size_t *upload_bytes G_GNUC_UNUSED, void **slot G_GNUC_UNUSED)
{
    if (strcmp(path, "/metrics") != 0)
        return refuse(http, MHD_HTTP_NOT_FOUND);
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return refuse(http, MHD_HTTP_METHOD_NOT_ALLOWED);
    return send_page(exporter, http);
}

/* Its thread must take none of the signals that the daemon waits for. */
static struct MHD_Daemon *start_daemon(struct bh_exporter *exporter, int fd)
{
    struct MHD_OptionItem options[] = {
        {.option = MHD_OPTION_LISTEN_SOCKET, .value = fd},
        {.option = MHD_OPTION_CONNECTION_LIMIT, .value = MAX_CONNECTIONS},
        {.option = MHD_OPTION_PER_IP_CONNECTION_LIMIT, .value = MAX_CONNECTIONS_PER_ADDRESS},
        {.option = MHD_OPTION_CONNECTION_MEMORY_LIMIT, .value = HEAD_BYTES},
        {.option = MHD_OPTION_CONNECTION_TIMEOUT, .value = SILENCE_S},
        {.option = MHD_OPTION_END},
    };
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    struct MHD_Daemon *daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request,
                         exporter, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return daemon;
}

int bh_exporter_start(const char *address, const char *program, bh_exporter_collect *collect,
                      void *context, struct bh_exporter **exporter, struct bh_error *error)
{
    *exporter = NULL;
    if (!address)
        return 0;
    struct bh_error cause;
    int fd = bh_address_listen(address, &cause);
    if (fd < 0)
        return bh_fail(error, fd, "metrics_listen: %s", cause.text);
    struct bh_exporter *made = g_new(struct bh_exporter, 1);
    *made = (struct bh_exporter){.program = program,
                                 .collect = collect,
                                 .context = context,
                                 .started_s = (double)g_get_real_time() / 1e6};
    made->daemon = start_daemon(made, fd);
    if (!made->daemon) {
        close(fd);
        g_free(made);
        return bh_fail(error, -EAGAIN,
                       "metrics_listen: cannot start serving %s; raise the limits on threads and "
                       "open files",
                       address);
    }
    *exporter = made;
    return 0;
}

void bh_exporter_stop(struct bh_exporter *exporter)
{
    if (!exporter)
        return;
    MHD_stop_daemon(exporter->daemon);
    g_free(exporter);
}
