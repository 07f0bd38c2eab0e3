# In place of the defaults in train.yaml, for Mitsuba's `hair`, whose value does not vanish at the horizon.
model: {inputs: fibre, activation: smelu, horizon: 1.0, width: 48}
steps: 32000 # With fewer, or a narrower network, some seeds miss its albedo at one angle by over 10%.
sampling: {exposure: 10.0} # Its light is spread over the whole sphere, so most of its values are small.
