"""Where the constraint refuses a value: hear what the model meant, and write that or the nearest thing to it."""
