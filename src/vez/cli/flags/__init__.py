"""Groups of flags for the commands that replay, price and measure. Each group reaches its command as one value.

`replay` has the trace and the fleet, `sources` busy time and prices, and `serving` a server and its demand. `shortcuts`
stand in for other flags of `vez capacity`, and `sections` sorts a long `--help` under headings.
"""
