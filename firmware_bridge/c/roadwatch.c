/* SPDX-License-Identifier: MIT */
#include "roadwatch.h"

#include <float.h>
#include <string.h>

enum {
    VERSION = 1,
    KIND_DATA = 1,
    KIND_ANNOUNCEMENT = 2,
    KIND_ALARM = 3,
    FLAG_STARTING = 1,
    CHANNELS_PER_PART = 8,
    FRAMES_PER_PART = 4,
    MAX_TEXT_BYTES = 255,
    MAX_DECIMALS = 18,
    FULL_BLOCK = 255,
    ALARM_HEADER_BYTES = 5,
    CRC_BYTES = 4
};

#define CRC_START 0xFFFFFFFFUL
#define CRC_RESIDUE 0xDEBB20E3UL /* What is left, before the final inversion, after any bytes and their own CRC. */

static const uint8_t DELIMITER = 0;

static uint32_t crc_step(uint32_t crc, uint8_t byte) {
    uint8_t bit;
    crc ^= byte;
    for (bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ ((crc & 1) ? 0xEDB88320UL : 0);
    return crc;
}

/* ---- Packets: COBS, a block at a time ---- */

static void send_block(rw_encoder *encoder) {
    encoder->block[0] = encoder->block_length;
    encoder->write(encoder->context, encoder->block, encoder->block_length);
    encoder->block_length = 1;
}

static void put_byte(rw_encoder *encoder, uint8_t byte) {
    encoder->crc = crc_step(encoder->crc, byte);
    if (encoder->block_length == FULL_BLOCK) send_block(encoder);
    if (byte == 0) {
        send_block(encoder);
    } else {
        encoder->block[encoder->block_length++] = byte;
    }
}

static void put_little_endian(rw_encoder *encoder, uint64_t value, uint8_t size) {
    for (; size; size--, value >>= 8) put_byte(encoder, (uint8_t)value);
}

static void begin_packet(rw_encoder *encoder, uint8_t kind) {
    encoder->crc = CRC_START;
    encoder->block_length = 1;
    put_byte(encoder, VERSION);
    put_byte(encoder, kind);
    put_little_endian(encoder, encoder->layout_id, 4);
}

static void end_packet(rw_encoder *encoder) {
    put_little_endian(encoder, ~encoder->crc, CRC_BYTES);
    send_block(encoder);
    encoder->write(encoder->context, &DELIMITER, 1);
}

/* ---- Announcements ---- */

typedef void (*byte_sink)(rw_encoder *encoder, uint8_t byte);

static size_t length_of(const char *text) { return text ? strlen(text) : 0; }

static void add_to_crc(rw_encoder *encoder, uint8_t byte) { encoder->crc = crc_step(encoder->crc, byte); }

static void describe_text(rw_encoder *encoder, const char *text, byte_sink sink) {
    size_t index, length = length_of(text);
    sink(encoder, (uint8_t)length);
    for (index = 0; index < length; index++) sink(encoder, (uint8_t)text[index]);
}

static void describe_channel(rw_encoder *encoder, rw_channel channel, byte_sink sink) {
    sink(encoder, (uint8_t)channel.type);
    sink(encoder, channel.decimals);
    describe_text(encoder, channel.name, sink);
    describe_text(encoder, channel.unit, sink);
}

static bool is_valid(rw_channel channel) {
    size_t name_length = length_of(channel.name);
    rw_type widest = sizeof(double) == 8 ? RW_F64 : RW_F32;
    return name_length > 0 && name_length <= MAX_TEXT_BYTES && length_of(channel.unit) <= MAX_TEXT_BYTES &&
           channel.type >= RW_U8 && channel.type <= widest && channel.decimals <= MAX_DECIMALS;
}

static void announce_next_part(rw_encoder *encoder) {
    uint16_t index = encoder->next_to_announce;
    begin_packet(encoder, KIND_ANNOUNCEMENT);
    put_byte(encoder, encoder->starting ? FLAG_STARTING : 0);
    put_little_endian(encoder, encoder->channel_count, 2);
    put_little_endian(encoder, index, 2);
    do {
        describe_channel(encoder, encoder->describe(index++), put_byte);
    } while (index < encoder->channel_count && index % CHANNELS_PER_PART);
    end_packet(encoder);
    encoder->next_to_announce = index < encoder->channel_count ? index : 0;
    encoder->frames_since_part = 0;
}

void rw_announce(rw_encoder *encoder) {
    if (!encoder->channel_count) return;
    encoder->write(encoder->context, &DELIMITER, 1); /* It ends a boot banner, or noise on the idle line. */
    encoder->next_to_announce = 0;
    do {
        announce_next_part(encoder);
    } while (encoder->next_to_announce);
}

bool rw_start(rw_encoder *encoder, rw_describe_fn describe, uint16_t channel_count, uint32_t stream_id,
              rw_write_fn write, void *context) {
    uint16_t index;
    memset(encoder, 0, sizeof *encoder); /* With no channels, an encoder sends nothing. */
    if (channel_count == 0 || channel_count > RW_MAX_CHANNELS) return false;
    encoder->crc = CRC_START;
    for (index = 0; index < channel_count; index++) {
        rw_channel channel = describe(index);
        if (!is_valid(channel)) return false;
        describe_channel(encoder, channel, add_to_crc);
    }
    encoder->layout_id = ~encoder->crc;
    encoder->describe = describe;
    encoder->write = write;
    encoder->context = context;
    encoder->stream_id = stream_id;
    encoder->channel_count = channel_count;
    encoder->starting = true;
    rw_announce(encoder);
    return true;
}

/* ---- Frames ---- */

void rw_begin_frame(rw_encoder *encoder, int64_t time_us) {
    if (!encoder->channel_count) return;
    if (encoder->frames_since_part == FRAMES_PER_PART) announce_next_part(encoder);
    encoder->frames_since_part++;
    encoder->starting = false;
    encoder->values_put = 0;
    begin_packet(encoder, KIND_DATA);
    put_little_endian(encoder, encoder->stream_id, 4);
    put_little_endian(encoder, encoder->seq++, 4);
    put_little_endian(encoder, (uint64_t)time_us, 8);
}

/* Gives false, and remembers it, for a value past the last channel. */
static bool next_channel(rw_encoder *encoder, rw_channel *channel) {
    if (encoder->values_put >= encoder->channel_count) {
        encoder->values_put = (uint16_t)(encoder->channel_count + 1);
        return false;
    }
    *channel = encoder->describe(encoder->values_put++);
    return true;
}

static uint8_t size_of(rw_type type) { return type == RW_F64 ? 8 : type >= RW_U32 ? 4 : type >= RW_U16 ? 2 : 1; }

static bool is_signed(rw_type type) { return type == RW_I8 || type == RW_I16 || type == RW_I32; }

static int64_t lowest(rw_type type) { return is_signed(type) ? 1 - ((int64_t)1 << (8 * size_of(type) - 1)) : 0; }

static int64_t highest(rw_type type) { return is_signed(type) ? -lowest(type) : ((int64_t)1 << 8 * size_of(type)) - 2; }

static void put_missing(rw_encoder *encoder, rw_type type) {
    uint64_t bits = type == RW_F64   ? 0x7FF8000000000000ULL
                    : type == RW_F32 ? 0x7FC00000UL
                                     : (uint64_t)(lowest(type) - 1);
    put_little_endian(encoder, bits, size_of(type));
}

static void put_float(rw_encoder *encoder, rw_type type, double number) {
    if (type == RW_F64) {
        uint64_t bits = 0;
        memcpy(&bits, &number, sizeof number);
        put_little_endian(encoder, bits, 8);
    } else if (number >= -(double)FLT_MAX && number <= (double)FLT_MAX) {
        float narrow = (float)number;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        put_little_endian(encoder, bits, 4);
    } else {
        put_missing(encoder, type);
    }
}

static void put_integer(rw_encoder *encoder, rw_type type, int64_t number) {
    if (number >= lowest(type) && number <= highest(type)) {
        put_little_endian(encoder, (uint64_t)number, size_of(type));
    } else {
        put_missing(encoder, type);
    }
}

void rw_put(rw_encoder *encoder, double reading) {
    rw_channel channel;
    double scale = 1, number;
    if (!next_channel(encoder, &channel)) return;
    while (channel.decimals--) scale *= 10;
    number = reading * scale;
    if (channel.type >= RW_F32) {
        put_float(encoder, channel.type, number);
    } else if (number > -1e10 && number < 1e10) { /* False for NaN, too. */
        put_integer(encoder, channel.type, (int64_t)(number < 0 ? number - 0.5 : number + 0.5));
    } else {
        put_missing(encoder, channel.type);
    }
}

void rw_put_scaled(rw_encoder *encoder, int64_t number) {
    rw_channel channel;
    if (!next_channel(encoder, &channel)) return;
    if (channel.type >= RW_F32) {
        put_float(encoder, channel.type, (double)number);
    } else {
        put_integer(encoder, channel.type, number);
    }
}

void rw_put_missing(rw_encoder *encoder) {
    rw_channel channel;
    if (next_channel(encoder, &channel)) put_missing(encoder, channel.type);
}

bool rw_end_frame(rw_encoder *encoder) {
    if (!encoder->channel_count) return false;
    if (encoder->values_put > encoder->channel_count) put_byte(encoder, 0); /* The wrong size gets it dropped. */
    end_packet(encoder);
    return encoder->values_put == encoder->channel_count;
}

/* ---- The way back ---- */

void rw_listen_to(rw_listener *listener, const char *monitor) {
    memset(listener, 0, sizeof *listener);
    listener->monitor = monitor ? monitor : "";
    listener->state = RW_SILENT;
}

/* Undo COBS in place, for a packet too short to hold a full block. Returns its length, or 0 if it is damaged. */
static size_t unseal(uint8_t *packet, size_t encoded_length) {
    size_t index, next_code = packet[0];
    uint32_t crc = CRC_START;
    for (index = 1; index < encoded_length; index++) {
        uint8_t byte = packet[index];
        if (index == next_code) {
            next_code += byte;
            byte = 0;
        }
        packet[index - 1] = byte;
        crc = crc_step(crc, byte);
    }
    return next_code == encoded_length && crc == CRC_RESIDUE ? encoded_length - 1 : 0;
}

void rw_hear(rw_listener *listener, uint8_t byte, uint32_t now_ms) {
    uint8_t *packet = listener->packet;
    size_t length, name_length;
    if (byte != DELIMITER) {
        if (listener->length < sizeof listener->packet) packet[listener->length++] = byte;
        return;
    }
    length = listener->length < sizeof listener->packet ? unseal(packet, listener->length) : 0;
    listener->length = 0;
    name_length = strlen(listener->monitor);
    if (length != ALARM_HEADER_BYTES + name_length + CRC_BYTES || packet[0] != VERSION || packet[1] != KIND_ALARM ||
        memcmp(packet + ALARM_HEADER_BYTES, listener->monitor, name_length) != 0) {
        return;
    }
    listener->state = packet[2] <= RW_ALARM ? packet[2] : (uint8_t)RW_UNKNOWN;
    listener->holds_ms = (uint16_t)(packet[3] | (unsigned)packet[4] << 8);
    listener->heard_ms = now_ms;
}

rw_state rw_current_state(rw_listener *listener, uint32_t now_ms) {
    /* Silence is kept, or the old state would come back when the counter wraps. */
    if ((uint32_t)(now_ms - listener->heard_ms) > listener->holds_ms) listener->state = RW_SILENT;
    return (rw_state)listener->state;
}
