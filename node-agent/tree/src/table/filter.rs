//! A Bloom filter whose bits for one key lie in one word. It passes about one absent key in a hundred.

const WORD: usize = size_of::<u64>();
const KEYS_PER_WORD: usize = 5;
const BITS_PER_KEY: u32 = 5;

#[inline]
pub(super) fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// The hash's upper half picks the word, and its lower half the bits.
#[inline]
fn probe(hash: u64, words: usize) -> (usize, u64) {
    let bits = (0..BITS_PER_KEY).fold(0, |bits, place| bits | 1 << (hash >> (6 * place) & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

pub(super) fn build(hashes: &[u64]) -> Vec<u8> {
    let mut words = vec![0_u64; hashes.len() / KEYS_PER_WORD + 1];
    for &hash in hashes {
        let (word, bits) = probe(hash, words.len());
        words[word] |= bits;
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(super) fn may_hold(filter: &[u8], hash: u64) -> bool {
    let (words, _) = filter.as_chunks::<WORD>();
    let (word, bits) = probe(hash, words.len());
    u64::from_le_bytes(words[word]) & bits == bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_all_its_keys_and_few_others() {
        let hashes: Vec<_> = (0..20_000_u32).map(|number| hash(&number.to_be_bytes())).collect();
        let (held, absent) = hashes.split_at(10_000);
        let filter = build(held);
        assert!(held.iter().all(|&hash| may_hold(&filter, hash)));
        assert!(absent.iter().filter(|&&hash| may_hold(&filter, hash)).count() < 150);
    }

    #[test]
    fn the_stored_form_is_fixed() {
        assert_eq!(build(&[hash(b"ballast")]), [208, 128, 0, 0, 0, 1, 0, 0]);
    }
}
