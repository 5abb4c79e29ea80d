"""Request/reply on `metacognition.ask.<question>`: one module for each worker that answers."""
