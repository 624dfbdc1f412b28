"""Making a case's arrays, on the device that will use them."""
