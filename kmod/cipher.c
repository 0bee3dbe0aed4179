#include "cipher.h"

#include <crypto/hash.h>
#include <crypto/skcipher.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>

#define SIGNED_BYTES offsetof(struct bh_wire_request, mac)

struct bulkhead_cipher {
	struct crypto_shash *mac;
	struct crypto_skcipher *xts;
	struct skcipher_request *request;
	struct crypto_wait wait;
	__le64 tweak[2];
	bool one_pass;
};

/* The API wipes a key only by taking another. XTS may refuse one whose halves are equal. */
static const u8 blank_key[BH_KERNEL_KEY_BYTES] = { 1 };

static int set_up(struct bulkhead_cipher *cipher)
{
	struct crypto_shash *mac = crypto_alloc_shash("blake2b-256", 0, 0);
	struct crypto_skcipher *xts;

	if (IS_ERR(mac))
		return PTR_ERR(mac);
	cipher->mac = mac;
	xts = crypto_alloc_skcipher("xts(aes)", 0, CRYPTO_ALG_ALLOCATES_MEMORY);
	if (IS_ERR(xts))
		return PTR_ERR(xts);
	cipher->xts = xts;
	/* The generic template makes three passes, and keeps its work in the destination. */
	cipher->one_pass = !str_has_prefix(crypto_skcipher_driver_name(xts), "xts(");
	cipher->request = skcipher_request_alloc(xts, GFP_KERNEL);
	if (!cipher->request)
		return -ENOMEM;
	crypto_init_wait(&cipher->wait);
	skcipher_request_set_callback(cipher->request,
				      CRYPTO_TFM_REQ_MAY_SLEEP | CRYPTO_TFM_REQ_MAY_BACKLOG,
				      crypto_req_done, &cipher->wait);
	return 0;
}

struct bulkhead_cipher *bulkhead_cipher_new(void)
{
	struct bulkhead_cipher *cipher = kzalloc(sizeof(*cipher), GFP_KERNEL);
	int error = cipher ? set_up(cipher) : -ENOMEM;

	if (!error)
		return cipher;
	bulkhead_cipher_free(cipher);
	return ERR_PTR(error);
}

void bulkhead_cipher_free(struct bulkhead_cipher *cipher)
{
	if (!cipher)
		return;
	skcipher_request_free(cipher->request);
	if (cipher->xts)
		crypto_free_skcipher(cipher->xts);
	if (cipher->mac)
		crypto_free_shash(cipher->mac);
	kfree(cipher);
}

int bulkhead_cipher_set_key(struct bulkhead_cipher *cipher, const u8 key[BH_KERNEL_KEY_BYTES])
{
	return crypto_skcipher_setkey(cipher->xts, key, BH_KERNEL_KEY_BYTES);
}

void bulkhead_cipher_wipe(struct bulkhead_cipher *cipher)
{
	bulkhead_cipher_set_key(cipher, blank_key);
	/* These hold the last tweak, encrypted. */
	memzero_explicit(cipher->tweak, sizeof(cipher->tweak));
	memzero_explicit(cipher->request->__ctx, crypto_skcipher_reqsize(cipher->xts));
}

static int transform(struct bulkhead_cipher *cipher, u64 number, struct page *from, struct page *to,
		     bool encrypt)
{
	struct skcipher_request *request = cipher->request;
	struct scatterlist source, destination;

	sg_init_table(&source, 1);
	sg_set_page(&source, from, BH_UNIT_BYTES, 0);
	sg_init_table(&destination, 1);
	sg_set_page(&destination, to, BH_UNIT_BYTES, 0);
	cipher->tweak[0] = cpu_to_le64(number);
	cipher->tweak[1] = 0;
	skcipher_request_set_crypt(request, &source, from == to ? &source : &destination,
				   BH_UNIT_BYTES, cipher->tweak);
	return crypto_wait_req(encrypt ? crypto_skcipher_encrypt(request) :
					 crypto_skcipher_decrypt(request),
			       &cipher->wait);
}

int bulkhead_encrypt(struct bulkhead_cipher *cipher, u64 number, struct page *from, struct page *to)
{
	return transform(cipher, number, from, to, true);
}

int bulkhead_decrypt(struct bulkhead_cipher *cipher, u64 number, struct page *from, struct page *to)
{
	return transform(cipher, number, from, to, false);
}

bool bulkhead_cipher_is_one_pass(const struct bulkhead_cipher *cipher)
{
	return cipher->one_pass;
}

int bulkhead_sign(struct bulkhead_cipher *cipher, struct bh_wire_request *request,
		  const u8 nonce[BH_WIRE_NONCE_BYTES], const u8 secret[BH_WIRE_SECRET_BYTES])
{
	u8 message[BH_WIRE_NONCE_BYTES + SIGNED_BYTES];
	u8 digest[BH_WIRE_DIGEST_BYTES];
	int error;

	memcpy(message, nonce, BH_WIRE_NONCE_BYTES);
	memcpy(message + BH_WIRE_NONCE_BYTES, request, SIGNED_BYTES);
	error = crypto_shash_setkey(cipher->mac, secret, BH_WIRE_SECRET_BYTES);
	if (!error)
		error = crypto_shash_tfm_digest(cipher->mac, message, sizeof(message), digest);
	if (!error)
		memcpy(request->mac, digest, BH_WIRE_MAC_BYTES);
	crypto_shash_setkey(cipher->mac, blank_key, BH_WIRE_SECRET_BYTES);
	return error;
}
