/* The data plane's cryptography, by the kernel's crypto API. One thread uses a cipher at a time. */
#ifndef BULKHEAD_CIPHER_H
#define BULKHEAD_CIPHER_H

#include <linux/mm.h>

#include "proto/kernel.h"

#if PAGE_SIZE != BH_UNIT_BYTES
#error "bulkhead.ko keeps each unit in one page, so it needs pages of 4096 bytes"
#endif

/* Returns an ERR_PTR on failure. */
struct bulkhead_cipher *bulkhead_cipher_new(void);
void bulkhead_cipher_free(struct bulkhead_cipher *cipher);

/* The key stays until bulkhead_cipher_wipe, which must follow even if this fails. */
int bulkhead_cipher_set_key(struct bulkhead_cipher *cipher, const u8 key[BH_KERNEL_KEY_BYTES]);
void bulkhead_cipher_wipe(struct bulkhead_cipher *cipher);

/* One unit. The two pages may be the same. */
int bulkhead_encrypt(struct bulkhead_cipher *cipher, u64 number, struct page *from,
		     struct page *to);
int bulkhead_decrypt(struct bulkhead_cipher *cipher, u64 number, struct page *from,
		     struct page *to);
/* Whether `to` never holds anything half decrypted, so that others may see it meanwhile. */
bool bulkhead_cipher_is_one_pass(const struct bulkhead_cipher *cipher);

/* Sets the request's MAC, and keeps nothing of the secret. */
int bulkhead_sign(struct bulkhead_cipher *cipher, struct bh_wire_request *request,
		  const u8 nonce[BH_WIRE_NONCE_BYTES], const u8 secret[BH_WIRE_SECRET_BYTES]);

#endif
