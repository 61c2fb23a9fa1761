// Sends a methane reading and an air pressure ten times a second, and shows the gateway's alarm state on the LED:
// off when all is well, on for an alarm, a slow blink for unknown, and a fast one when the gateway is silent.
//
// Keep roadwatch.c and roadwatch.h beside this sketch, and put this in the gateway's config:
//
//   [sources.board]
//   port = "/dev/ttyACM0"
//   format = "binary"
//   send_alarms = true

#include "roadwatch.h"

static const rw_channel CHANNELS[] = {
    {"CH4", "ppm", RW_F32, 0},
    {"tank_pressure", "kPa", RW_U16, 1},
};
static const uint32_t PERIOD_MS = 100;

static rw_encoder encoder;
static rw_listener listener;
static uint32_t last_frame_ms;
static int64_t uptime_us;  // Kept in 64 bits, since millis() wraps after 49 days.

static rw_channel describe(uint16_t index) { return CHANNELS[index]; }

static void write_serial(void *, const uint8_t *bytes, size_t count) { Serial.write(bytes, count); }

static bool lamp_is_lit(rw_state state, uint32_t now_ms) {
    switch (state) {
        case RW_OK: return false;
        case RW_ALARM: return true;
        case RW_UNKNOWN: return now_ms / 1000 % 2;
        default: return now_ms / 125 % 2;
    }
}

void setup() {
    pinMode(LED_BUILTIN, OUTPUT);
    Serial.begin(115200);
    uint32_t stream_id = micros() << 10 ^ (uint32_t)analogRead(A2);  // Noise. A boot counter in EEPROM is better.
    rw_start(&encoder, describe, sizeof CHANNELS / sizeof *CHANNELS, stream_id, write_serial, NULL);
    rw_listen_to(&listener, NULL);
}

void loop() {
    uint32_t now_ms = millis();
    while (Serial.available()) rw_hear(&listener, (uint8_t)Serial.read(), now_ms);
    digitalWrite(LED_BUILTIN, lamp_is_lit(rw_current_state(&listener, now_ms), now_ms));

    if (now_ms - last_frame_ms < PERIOD_MS) return;
    uptime_us += (int64_t)(now_ms - last_frame_ms) * 1000;
    last_frame_ms = now_ms;

    rw_begin_frame(&encoder, uptime_us);
    rw_put(&encoder, analogRead(A0) * (10.0 / 1023));    // Put your own sensors' scales here.
    rw_put(&encoder, analogRead(A1) * (1200.0 / 1023));
    rw_end_frame(&encoder);
}
