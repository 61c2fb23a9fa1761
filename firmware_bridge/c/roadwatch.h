/* The roadwatch binary protocol, version 1, for firmware. C99, with no allocation and no global state.
 * SPDX-License-Identifier: MIT
 *
 * Frames are written as they are built, so an encoder is the same 300 bytes or so for any number of channels.
 * One encoder or listener must not be used from two threads or interrupts at once.
 */
#ifndef ROADWATCH_H
#define ROADWATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_MAX_CHANNELS 2048
#define RW_MAX_MONITOR_NAME 64
/* The time of a device with no clock. The gateway then goes by when frames arrive. */
#define RW_NO_TIME (-0x7FFFFFFFFFFFFFFFLL - 1)

/* The largest value of an unsigned type, and the smallest of a signed one, mean "missing". */
typedef enum { RW_U8 = 1, RW_I8, RW_U16, RW_I16, RW_U32, RW_I32, RW_F32, RW_F64 } rw_type;

typedef struct {
    const char *name; /* UTF-8, 1 to 255 bytes */
    const char *unit; /* NULL or "" for none */
    rw_type type;
    uint8_t decimals; /* With 2, a reading of 21.5 is sent as 2150. At most 18. */
} rw_channel;

/* Gives the same channel for the same index every time. Its strings need last only until the next call, so a small
 * device can keep them in flash and copy them into one buffer. */
typedef rw_channel (*rw_describe_fn)(uint16_t index);
/* Sends all the bytes, at most 255 a call. */
typedef void (*rw_write_fn)(void *context, const uint8_t *bytes, size_t count);

/* The fields of these two are private. */
typedef struct {
    rw_describe_fn describe;
    rw_write_fn write;
    void *context;
    uint32_t layout_id, stream_id, seq, crc;
    uint16_t channel_count, values_put, next_to_announce;
    uint8_t frames_since_part, block_length;
    bool starting;
    uint8_t block[255];
} rw_encoder;

typedef struct {
    const char *monitor;
    uint32_t heard_ms;
    uint16_t holds_ms;
    uint8_t state, length;
    uint8_t packet[RW_MAX_MONITOR_NAME + 12];
} rw_listener;

typedef enum {
    RW_UNKNOWN, /* The gateway runs, but cannot tell: its input is absent, stale or implausible. */
    RW_OK,
    RW_ALARM,
    RW_SILENT /* Nothing has been heard from the gateway, or not lately. */
} rw_state;

/* Start a stream and announce its channels. `stream_id` should differ from one start to the next: a boot counter or
 * a random number. Returns false, and sends nothing, if a channel is invalid or is RW_F64 where double has 32 bits. */
bool rw_start(rw_encoder *encoder, rw_describe_fn describe, uint16_t channel_count, uint32_t stream_id,
              rw_write_fn write, void *context);

/* Announce every channel now, between frames. Eight are repeated every fourth frame in any case. A device with many
 * channels and few frames should also call this every few seconds, so that a gateway that starts later need not wait. */
void rw_announce(rw_encoder *encoder);

/* A frame is rw_begin_frame, one rw_put_* for each channel in order, and rw_end_frame.
 * `time_us` counts from 1970 UTC, or from the device's start if it has no calendar. */
void rw_begin_frame(rw_encoder *encoder, int64_t time_us);
/* A reading in the channel's unit. NaN, and what the channel's type cannot hold, go out as missing. */
void rw_put(rw_encoder *encoder, double reading);
/* The number to send, already multiplied for the channel's decimals. It is exact where double has 32 bits. */
void rw_put_scaled(rw_encoder *encoder, int64_t number);
void rw_put_missing(rw_encoder *encoder);
/* Returns false if too few or too many values were put. The gateway then drops the frame. */
bool rw_end_frame(rw_encoder *encoder);

/* Follow the state of one monitor, by a name that outlives the listener, or with NULL that of the whole vehicle. */
void rw_listen_to(rw_listener *listener, const char *monitor);
/* Pass on each byte from the gateway. `now_ms` is any millisecond counter, and may wrap. */
void rw_hear(rw_listener *listener, uint8_t byte, uint32_t now_ms);
rw_state rw_current_state(rw_listener *listener, uint32_t now_ms);

#ifdef __cplusplus
}
#endif
#endif
