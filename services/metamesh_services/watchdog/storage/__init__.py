"""An agent in Redis: the codec, and the migrations from earlier formats."""
