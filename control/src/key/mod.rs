//! BSON values as bytes that sort the way MongoDB sorts the values.
