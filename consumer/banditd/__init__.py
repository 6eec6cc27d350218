"""The daemon. An event travels kafka -> events -> store -> core -> web; daemon wires them."""
