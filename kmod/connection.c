#include "connection.h"

#include <linux/tcp.h>
#include <linux/uio.h>
#include <net/ipv6.h>
#include <net/tcp.h>

/* A whole request may take this many silences, and this long for each unit: 256 KiB a second. */
#define DEADLINE_SILENCES 3
#define DEADLINE_UNIT_MS 16

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

void bulkhead_connection_init(struct bulkhead_connection *connection, struct net *net,
			      struct bulkhead_throttle *throttle)
{
	*connection = (struct bulkhead_connection){ .net = net, .throttle = throttle };
	spin_lock_init(&connection->lock);
}

static void set_socket(struct bulkhead_connection *connection, struct socket *socket)
{
	spin_lock(&connection->lock);
	swap(connection->socket, socket);
	spin_unlock(&connection->lock);
	if (socket)
		sock_release(socket);
	connection->sequence = 0;
	connection->reply_bytes = 0;
	connection->owed_bytes = 0;
}

void bulkhead_connection_close(struct bulkhead_connection *connection)
{
	set_socket(connection, NULL);
}

void bulkhead_connection_cancel(struct bulkhead_connection *connection)
{
	spin_lock(&connection->lock);
	WRITE_ONCE(connection->cancelled, true);
	if (connection->socket)
		wake_up_interruptible_all(sk_sleep(connection->socket->sk));
	spin_unlock(&connection->lock);
}

static int fail(struct bulkhead_connection *connection, int error)
{
	bool our_own = error == -ECANCELED || error == -ENOMEM || error == -ENOBUFS;

	bulkhead_connection_close(connection);
	connection->fault = our_own ? 0 : error;
	return error;
}

/* Returns the bytes moved, -EAGAIN or another errno. */
static int move_some(struct bulkhead_connection *connection, struct msghdr *message, int flags)
{
	int moved;

	if (READ_ONCE(connection->cancelled))
		return -ECANCELED;
	message->msg_flags = flags | MSG_DONTWAIT | MSG_NOSIGNAL;
	if (iov_iter_rw(&message->msg_iter) == WRITE)
		moved = sock_sendmsg(connection->socket, message);
	else
		moved = sock_recvmsg(connection->socket, message, MSG_DONTWAIT);
	return !moved || moved == -EPIPE ? -ECONNRESET : moved;
}

static bool is_reply(const struct bh_wire_reply *reply, __le64 sequence, u32 unit_count)
{
	return le32_to_cpu(reply->magic) == BH_WIRE_MAGIC &&
	       le16_to_cpu(reply->version) == BH_WIRE_VERSION && reply->sequence == sequence &&
	       le32_to_cpu(reply->unit_count) == unit_count;
}

/* If the header that has arrived is a BH_WIRE_HELD, makes room for the next and returns true. */
static bool take_notice(struct bulkhead_connection *connection)
{
	if (le16_to_cpu(connection->reply.status) != BH_WIRE_HELD ||
	    !is_reply(&connection->reply, 0, 0))
		return false;
	connection->reply_bytes = 0;
	connection->unheld_at = jiffies + msecs_to_jiffies(BH_WIRE_HELD_MS);
	bulkhead_throttle_notice(connection->throttle);
	return true;
}

/*
 * A server reads nothing while it holds a request back, so a sender that is blocked looks for its
 * notices. Any other header is left for receive_reply. Returns as move_some.
 */
static int overhear(struct bulkhead_connection *connection)
{
	struct kvec rest = { .iov_base = (u8 *)&connection->reply + connection->reply_bytes,
			     .iov_len = sizeof(connection->reply) - connection->reply_bytes };
	struct msghdr message = {};
	int moved;

	if (!rest.iov_len)
		return -EAGAIN;
	iov_iter_kvec(&message.msg_iter, ITER_DEST, &rest, 1, rest.iov_len);
	moved = move_some(connection, &message, 0);
	if (moved > 0)
		connection->reply_bytes += moved;
	if (connection->reply_bytes == sizeof(connection->reply))
		take_notice(connection);
	return moved;
}

static long time_left(const struct bulkhead_connection *connection, unsigned long heard)
{
	unsigned long unheld_at = connection->unheld_at;
	unsigned long silent_since = time_after(heard, unheld_at) ? heard : unheld_at;
	unsigned long now = jiffies;

	return min_t(long, silent_since + connection->silence - now,
		     unheld_at + connection->allowed - now);
}

/*
 * Sends or receives all of the message. Time runs out only while the socket has nothing to offer,
 * so a worker that was kept from the processor does not hold that against the server.
 */
static int move(struct bulkhead_connection *connection, struct msghdr *message, int flags)
{
	wait_queue_head_t *queue = sk_sleep(connection->socket->sk);
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	unsigned long heard = jiffies;
	int error = 0;

	add_wait_queue(queue, &wait);
	while (!error && msg_data_left(message)) {
		long left = time_left(connection, heard);
		int moved = move_some(connection, message, flags);

		if (moved == -EAGAIN && iov_iter_rw(&message->msg_iter) == WRITE)
			moved = overhear(connection);
		if (moved > 0)
			heard = jiffies;
		else if (moved != -EAGAIN)
			error = moved;
		else if (left <= 0)
			error = -ETIMEDOUT;
		else
			wait_woken(&wait, TASK_INTERRUPTIBLE, left);
		cond_resched();
	}
	remove_wait_queue(queue, &wait);
	return error ? fail(connection, error) : 0;
}

static int move_bytes(struct bulkhead_connection *connection, unsigned int direction, void *bytes,
		      size_t length, int flags)
{
	struct kvec vector = { .iov_base = bytes, .iov_len = length };
	struct msghdr message = {};

	iov_iter_kvec(&message.msg_iter, direction, &vector, 1, length);
	return move(connection, &message, flags);
}

static int move_units(struct bulkhead_connection *connection, unsigned int direction,
		      const struct bio_vec *units, u32 count)
{
	struct msghdr message = {};

	iov_iter_bvec(&message.msg_iter, direction, units, count, count * BH_UNIT_BYTES);
	return move(connection, &message, 0);
}

/* Returns its length. */
static int address_of(const struct bh_kernel_route *route, union address *address)
{
	struct in6_addr host;

	memcpy(&host, route->address, sizeof(host));
	if (ipv6_addr_v4mapped(&host)) {
		address->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						    .sin_port = htons(route->port),
						    .sin_addr.s_addr = host.s6_addr32[3] };
		return sizeof(address->v4);
	}
	address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					     .sin6_port = htons(route->port),
					     .sin6_addr = host,
					     .sin6_scope_id = route->scope };
	return sizeof(address->v6);
}

static void tune(struct socket *socket)
{
	static char reno[] = "reno";

	socket->sk->sk_allocation = GFP_NOFS;
	tcp_sock_set_nodelay(socket->sk);
	/* A kernel socket does not hold its namespace, so nothing of it may outlast its release. */
	sock_no_linger(socket->sk);
	/* BBR's pacing holds back the end of a burst. */
	if (str_has_prefix(inet_csk(socket->sk)->icsk_ca_ops->name, "bbr"))
		socket->ops->setsockopt(socket, SOL_TCP, TCP_CONGESTION, KERNEL_SOCKPTR(reno),
					strlen(reno));
}

/* The module speaks one version, so that is the highest in common if there is any. */
static int check_hello(const struct bh_wire_hello *hello, u64 node)
{
	u16 oldest = le16_to_cpu(hello->oldest_version);
	u16 newest = le16_to_cpu(hello->newest_version);

	if (le32_to_cpu(hello->magic) != BH_WIRE_MAGIC)
		return -EPROTO;
	if (oldest > BH_WIRE_VERSION || newest < BH_WIRE_VERSION) {
		pr_warn_ratelimited(
			"bulkhead: node %llu speaks protocol versions %u to %u, and this module speaks %u to %u: upgrade %s\n",
			node, oldest, newest, BH_WIRE_VERSION, BH_WIRE_VERSION,
			newest < BH_WIRE_VERSION ? "the node" : "this module");
		return -EPROTONOSUPPORT;
	}
	return le64_to_cpu(hello->node) == node ? 0 : -ENXIO;
}

static int dial(struct bulkhead_connection *connection, const struct bh_kernel_route *route)
{
	union address address;
	int length = address_of(route, &address);
	struct bh_wire_hello hello;
	struct socket *socket;
	int error;

	error = sock_create_kern(connection->net, address.any.sa_family, SOCK_STREAM, IPPROTO_TCP,
				 &socket);
	if (error)
		return fail(connection, error);
	tune(socket);
	set_socket(connection, socket);
	/* The server speaks first, so waiting for its hello also waits for the connection. */
	error = kernel_connect(socket, &address.any, length, O_NONBLOCK);
	if (!error || error == -EINPROGRESS)
		error = move_bytes(connection, ITER_DEST, &hello, sizeof(hello), 0);
	if (!error)
		error = check_hello(&hello, route->node);
	if (error)
		return fail(connection, error);
	memcpy(connection->nonce, hello.nonce, sizeof(connection->nonce));
	return 0;
}

static int send_request(struct bulkhead_connection *connection, struct bulkhead_cipher *cipher,
			const struct bulkhead_question *question)
{
	struct bh_wire_request *request = &question->route->request;
	u32 count = le32_to_cpu(request->unit_count);
	int error;

	request->sequence = cpu_to_le64(connection->sequence + 1);
	error = bulkhead_sign(cipher, request, connection->nonce, question->route->secret);
	if (error)
		return error;
	connection->sequence++;
	if (request->op != BH_WIRE_WRITE)
		return move_bytes(connection, ITER_SOURCE, request, sizeof(*request), 0);
	error = move_bytes(connection, ITER_SOURCE, request, sizeof(*request), MSG_MORE);
	if (!error)
		error = move_bytes(connection, ITER_SOURCE, question->checksums,
				   count * sizeof(__le32), MSG_MORE);
	return error ?: move_units(connection, ITER_SOURCE, question->units, count);
}

static int receive_header(struct bulkhead_connection *connection)
{
	int error;

	do {
		error = move_bytes(connection, ITER_DEST,
				   (u8 *)&connection->reply + connection->reply_bytes,
				   sizeof(connection->reply) - connection->reply_bytes, 0);
		connection->reply_bytes = 0;
	} while (!error && take_notice(connection));
	return error;
}

static int receive_reply(struct bulkhead_connection *connection,
			 const struct bulkhead_question *question)
{
	const struct bh_wire_request *request = &question->route->request;
	int error = receive_header(connection);
	u16 status = le16_to_cpu(connection->reply.status);
	u32 count = 0;

	if (error)
		return error;
	if (status == BH_WIRE_OK && request->op == BH_WIRE_READ)
		count = le32_to_cpu(request->unit_count);
	if (status == BH_WIRE_HELD || !is_reply(&connection->reply, request->sequence, count))
		return fail(connection, -EPROTO);
	if (!count)
		return status;
	connection->owed_bytes = count * BH_UNIT_BYTES;
	return move_bytes(connection, ITER_DEST, question->checksums, count * sizeof(__le32), 0);
}

static int attempt(struct bulkhead_connection *connection, struct bulkhead_cipher *cipher,
		   const struct bulkhead_question *question)
{
	u32 silence_ms = clamp(question->silence_ms, 1U, BH_KERNEL_SILENCE_MAX_MS);
	u32 units = le32_to_cpu(question->route->request.unit_count);
	int error;

	connection->fault = 0;
	/* The current jiffy may be all but over. */
	connection->silence = msecs_to_jiffies(silence_ms) + 1;
	connection->allowed = DEADLINE_SILENCES * connection->silence +
			      msecs_to_jiffies(units * DEADLINE_UNIT_MS);
	connection->unheld_at = jiffies;
	error = connection->socket ? 0 : dial(connection, question->route);
	if (!error)
		error = send_request(connection, cipher, question);
	return error ?: receive_reply(connection, question);
}

int bulkhead_connection_ask(struct bulkhead_connection *connection, struct bulkhead_cipher *cipher,
			    const struct bulkhead_question *question)
{
	bool used = connection->socket;
	int result = attempt(connection, cipher, question);

	/* The server may have closed it while it was idle. Every request is safe to repeat. */
	if (used && result == -ECONNRESET)
		result = attempt(connection, cipher, question);
	return result;
}

int bulkhead_connection_receive(struct bulkhead_connection *connection, const struct bio_vec *units,
				u32 count)
{
	if (WARN_ON_ONCE(!count || count * BH_UNIT_BYTES > connection->owed_bytes))
		return -EINVAL;
	connection->owed_bytes -= count * BH_UNIT_BYTES;
	return move_units(connection, ITER_DEST, units, count);
}

int bulkhead_connection_finish(struct bulkhead_connection *connection)
{
	int fault = connection->fault;

	if (connection->owed_bytes)
		bulkhead_connection_close(connection);
	connection->fault = 0;
	return fault;
}
