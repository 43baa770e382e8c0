#include "net/link/tls.h"

#include <openssl/err.h>
#include <openssl/hmac.h>

#define CIPHER_NAME "TLS_AES_128_GCM_SHA256"
#define IDENTITY_SIZE 16

/* The name by which a key goes on the wire, in the clear, and the secret that TLS uses. */
typedef struct derived_key {
    uint8_t identity[SHA256_DIGEST_LENGTH], secret[SHA256_DIGEST_LENGTH];
} derived_key;

static bool derive_one(const uint8_t key[BG_KEY_SIZE], const char *label, uint8_t *out)
{
    return HMAC(EVP_sha256(), key, BG_KEY_SIZE, (const uint8_t *)label, strlen(label), out, NULL);
}

static bool derive(const uint8_t key[BG_KEY_SIZE], derived_key *derived)
{
    return derive_one(key, "barge identity", derived->identity) &&
           derive_one(key, "barge secret", derived->secret);
}

static SSL_SESSION *session_for(SSL *ssl, const derived_key *key)
{
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, (const uint8_t[]){0x13, 0x01});
    SSL_SESSION *session = cipher ? SSL_SESSION_new() : NULL;
    if (session && SSL_SESSION_set1_master_key(session, key->secret, sizeof key->secret) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static const bg_cluster_keys *keys_of(SSL *ssl)
{
    return &((bg_tls *)SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)))->keys;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *size,
                     SSL_SESSION **session)
{
    (void)digest;
    static _Thread_local derived_key key; /* OpenSSL copies the identity after this returns */
    const bg_cluster_keys *keys = keys_of(ssl);
    size_t attempt = (size_t)SSL_get_app_data(ssl);
    *session = derive(keys->key[attempt % keys->count], &key) ? session_for(ssl, &key) : NULL;
    explicit_bzero(key.secret, sizeof key.secret);
    *identity = key.identity;
    *size = IDENTITY_SIZE;
    return *session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
    const bg_cluster_keys *keys = keys_of(ssl);
    derived_key key;
    *session = NULL;
    for (size_t i = 0; i < keys->count && size == IDENTITY_SIZE && !*session; i++)
        if (derive(keys->key[i], &key) && CRYPTO_memcmp(key.identity, identity, size) == 0)
            *session = session_for(ssl, &key);
    explicit_bzero(&key, sizeof key);
    return *session != NULL;
}

barge_status bg_tls_open(bg_tls *tls, barge_error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHER_NAME)) {
        SSL_CTX_free(context);
        const char *reason = ERR_reason_error_string(ERR_get_error());
        return bg_fail(err, BARGE_SYSTEM_ERROR, "OpenSSL cannot provide TLS 1.3 with %s: %s",
                       CIPHER_NAME, reason ? reason : "no reason given");
    }
    SSL_CTX_set_app_data(context, tls);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, (size_t)96 << 10);
    tls->context = context;
    return BARGE_OK;
}

void bg_tls_close(bg_tls *tls)
{
    SSL_CTX_free(tls->context);
    explicit_bzero(tls, sizeof *tls);
}

SSL *bg_tls_dial(bg_tls *tls, size_t attempt)
{
    SSL *ssl = SSL_new(tls->context);
    BG_ASSERT(ssl != NULL);
    SSL_set_app_data(ssl, (void *)attempt);
    /* No authority is trusted, so a server that shows a certificate in place of the key fails. */
    SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    SSL_set_connect_state(ssl);
    return ssl;
}

SSL *bg_tls_answer(bg_tls *tls)
{
    SSL *ssl = SSL_new(tls->context);
    BG_ASSERT(ssl != NULL);
    SSL_set_accept_state(ssl);
    return ssl;
}
