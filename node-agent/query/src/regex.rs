//! Regular expressions in the dialect of PCRE2.
