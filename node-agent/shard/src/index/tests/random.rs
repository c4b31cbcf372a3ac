//! Documents, indexes and queries over so few values and paths that they often meet.

use bson::raw::CString;
use bson::{RawArrayBuf, RawBson, RawDocumentBuf, rawbson, rawdoc};
use fastrand::Rng;

const PATHS: [&str; 10] = ["a", "a", "b", "b", "c", "a.x", "a.y", "a.0", "k", "_id"];

pub(super) struct Random {
    pub(super) rng: Rng,
    pub(super) with_arrays: bool,
    pub(super) with_long_keys: bool,
}

fn field(name: &str, value: impl Into<RawBson>) -> (CString, RawBson) {
    (name.try_into().unwrap(), value.into())
}

fn single(name: &str, value: impl Into<RawBson>) -> RawDocumentBuf {
    [field(name, value)].into_iter().collect()
}

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn scalar(&mut self) -> RawBson {
        match self.rng.u8(..16) {
            0 | 1 => RawBson::Null,
            2 => self.pick(&[1.0, 1.5, -0.0, f64::NAN, f64::INFINITY]).into(),
            3 | 4 => self.pick(&["", "a", "ab", "b"]).into(),
            5 if self.with_long_keys => {
                ("a".repeat(self.pick(&[4090, 4094, 5000])) + self.pick(&["", "a", "b"])).into()
            }
            6 => [RawBson::MinKey, RawBson::MaxKey, true.into()][self.rng.usize(..3)].clone(),
            _ => self.rng.i32(-1..4).into(),
        }
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> RawBson) -> RawArrayBuf {
        (0..self.rng.usize(..4)).map(|_| item(self)).collect()
    }

    fn value(&mut self, depth: usize) -> RawBson {
        match self.rng.u8(..8) {
            0 | 1 if depth > 0 && self.with_arrays => self.list(|random| random.value(depth - 1)).into(),
            2 | 3 if depth > 0 => self.fields(&["x", "y"], depth - 1).into(),
            4 if self.rng.u8(..8) == 0 && depth != 1 => RawBson::Undefined,
            _ => self.scalar(),
        }
    }

    fn fields(&mut self, names: &[&str], depth: usize) -> RawDocumentBuf {
        let present: Vec<_> = names.iter().filter(|_| self.rng.u8(..5) > 0).collect();
        present.into_iter().map(|name| field(name, self.value(depth))).collect()
    }

    /// The shard key `k` follows from `_id`, and `c` is never an array.
    pub(super) fn document(&mut self, id: i32) -> RawDocumentBuf {
        let mut document = rawdoc! { "_id": id, "k": id % 4, "c": self.scalar() };
        for pair in &self.fields(&["a", "b"], 3) {
            let (name, value) = pair.unwrap();
            document.append(name, value);
        }
        document
    }

    /// Up to `most` distinct paths, each ascending or descending.
    pub(super) fn pattern(&mut self, most: usize) -> Vec<(CString, RawBson)> {
        let mut pattern: Vec<(CString, RawBson)> = Vec::new();
        for _ in 0..self.rng.usize(1..=most) {
            let column = field(self.pick(&PATHS), self.pick(&[1, -1]));
            if pattern.iter().all(|(path, _)| *path != column.0) {
                pattern.push(column);
            }
        }
        pattern
    }

    pub(super) fn index(&mut self) -> RawDocumentBuf {
        let mut pattern = self.pattern(3);
        if self.rng.u8(..6) == 0 && !self.with_arrays {
            let hashed = self.rng.usize(..pattern.len());
            pattern[hashed].1 = "hashed".into();
        }
        let key: RawDocumentBuf = pattern.into_iter().collect();
        let partial = [rawdoc! { "c": { "$gt": 0 } }, rawdoc! { "b": { "$exists": true } }, rawdoc! { "a": 1 }];
        match self.rng.usize(..9) {
            which @ 0..3 if self.rng.bool() => {
                rawdoc! { "key": key, "partialFilterExpression": partial[which].clone() }
            }
            3 | 4 => rawdoc! { "key": key, "sparse": true },
            _ => rawdoc! { "key": key },
        }
    }

    fn operand(&mut self) -> RawBson {
        if self.rng.u8(..6) == 0 { self.value(1) } else { self.scalar() }
    }

    fn condition(&mut self, depth: usize) -> RawDocumentBuf {
        let comparisons = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"];
        match self.rng.u8(..16) {
            0..4 => single("$eq", self.operand()),
            4..7 => single(self.pick(&["$in", "$in", "$nin", "$all"]), self.list(Self::operand)),
            7 => single("$exists", self.rng.bool()),
            8 => single("$regex", self.pick(&["^a", "^ab", "b", "^"])),
            9 => single("$type", self.pick(&["string", "number", "array", "null", "undefined"])),
            10 if depth > 0 => single(self.pick(&["$not", "$elemMatch"]), self.condition(depth - 1)),
            11 if depth > 0 => single("$elemMatch", single("x", self.condition(depth - 1))),
            12 => rawdoc! { "$gte": self.operand(), "$lt": self.operand() },
            _ => single(self.pick(&comparisons), self.operand()),
        }
    }

    pub(super) fn filter(&mut self, depth: usize) -> RawDocumentBuf {
        let count = self.pick(&[0, 1, 1, 1, 1, 2, 2, 3]);
        let part = |_| match self.rng.u8(..8) {
            0 | 1 if depth > 0 => {
                let branches = (0..self.rng.usize(1..4)).map(|_| rawbson!(self.filter(depth - 1)));
                let branches: RawArrayBuf = branches.collect();
                field(self.pick(&["$or", "$or", "$or", "$and", "$nor"]), branches)
            }
            _ => field(self.pick(&PATHS), self.condition(1)),
        };
        (0..count).map(part).collect()
    }
}
