"""An HTTP and WebSocket server for one model. It stores no audio and no text."""
