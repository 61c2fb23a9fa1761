"""The built-in vehicle channels, which have the same names and units from J1939 and from OBD-II."""

from firmware_bridge.frames import Channel

ENGINE_SPEED = Channel("engine_speed", "rpm")
ENGINE_LOAD = Channel("engine_load", "%")
ENGINE_TORQUE = Channel("engine_torque", "%")
ENGINE_HOURS = Channel("engine_hours", "h")
ACCELERATOR_PEDAL = Channel("accelerator_pedal", "%")
THROTTLE = Channel("throttle", "%")
COOLANT_TEMPERATURE = Channel("coolant_temperature", "degC")
OIL_TEMPERATURE = Channel("oil_temperature", "degC")
OIL_PRESSURE = Channel("oil_pressure", "kPa")
FUEL_TEMPERATURE = Channel("fuel_temperature", "degC")
FUEL_PRESSURE = Channel("fuel_pressure", "kPa")
FUEL_RATE = Channel("fuel_rate", "L/h")
FUEL_LEVEL = Channel("fuel_level", "%")
AIR_FLOW = Channel("mass_air_flow", "g/s")
INTAKE_TEMPERATURE = Channel("intake_temperature", "degC")
MANIFOLD_PRESSURE = Channel("manifold_pressure", "kPa")
"""This pressure is absolute, while boost is measured against the air outside."""
BOOST_PRESSURE = Channel("boost_pressure", "kPa")
EXHAUST_TEMPERATURE = Channel("exhaust_temperature", "degC")
AMBIENT_TEMPERATURE = Channel("ambient_temperature", "degC")
BAROMETRIC_PRESSURE = Channel("barometric_pressure", "kPa")
BATTERY_VOLTAGE = Channel("battery_voltage", "V")

VEHICLE_SPEED = Channel("vehicle_speed", "km/h")
ODOMETER = Channel("odometer", "km")
BRAKE_SWITCH = Channel("brake_switch")
BRAKE_PEDAL = Channel("brake_pedal", "%")
PARKING_BRAKE = Channel("parking_brake")
TRAILER_COUPLED = Channel("trailer_coupled")
"""This is 1 while a trailer is heard. It is never 0, as no bus reliably says that there is no trailer."""

AIR_SUPPLY = Channel("air_supply", "kPa")
AIR_CIRCUIT_1 = Channel("air_circuit_1", "kPa")
AIR_CIRCUIT_2 = Channel("air_circuit_2", "kPa")
AIR_PARKING = Channel("air_parking", "kPa")
AIR_AUXILIARY = Channel("air_auxiliary", "kPa")
AIR_SUSPENSION = Channel("air_suspension", "kPa")
AIR_COMPRESSOR = Channel("air_compressor")
"""This is 1 while the compressor is charging."""

TROUBLE_CODES = Channel("trouble_codes")
"""How many codes are active, over all control units. The codes themselves are in a block's `reports`."""

_COLDEST_C = -70.0
POSSIBLE = {
    AMBIENT_TEMPERATURE: (_COLDEST_C, 125.0),
    OIL_TEMPERATURE: (_COLDEST_C, 300.0),
    EXHAUST_TEMPERATURE: (_COLDEST_C, 1300.0),
    BAROMETRIC_PRESSURE: (30.0, 120.0),
    BATTERY_VOLTAGE: (0.0, 100.0),
    FUEL_RATE: (0.0, 1000.0),
    ODOMETER: (0.0, 1e7),
}
"""These channels' encodings reach further than any sensor. A value outside its range is taken as missing."""
