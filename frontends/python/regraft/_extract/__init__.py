"""`migrate extract-lora`: the adapter that comes nearest to a fine-tuned model."""
