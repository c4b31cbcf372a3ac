//! Batches as producers write them, for tests.

use std::io::Write;

use ballast_log::batch;
use bytes::{BufMut, BytesMut};

use crate::wire::put_varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
    RawSnappy,
    XerialSnappy,
    Lz4,
    Zstd,
}

pub(crate) const PACKINGS: [Packing; 6] =
    [Packing::Plain, Packing::Gzip, Packing::RawSnappy, Packing::XerialSnappy, Packing::Lz4, Packing::Zstd];

fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_varint(out, super::plain::zigzag(value));
}

/// One record for each timestamp, with no producer id and the batch's max timestamp unset.
pub(crate) fn batch(packing: Packing, timestamps: &[i64], value_bytes: usize) -> BytesMut {
    let mut records = Vec::new();
    for (index, timestamp) in (0..).zip(timestamps) {
        let mut record = vec![0];
        for number in [timestamp - timestamps[0], index, -1, value_bytes as i64] {
            put_signed(&mut record, number);
        }
        record.put_bytes(b'v', value_bytes);
        record.put_slice(&[2, 2, b'k', 1]);
        put_signed(&mut records, record.len() as i64);
        records.append(&mut record);
    }
    let (attributes, body) = pack(packing, records);
    let mut batch = batch::begin(body.len());
    batch.put_slice(&body);
    batch::finish(&mut batch, timestamps.len() as u32, timestamps[0]);
    patch(&mut batch, 21, &attributes.to_be_bytes());
    patch(&mut batch, 35, &[0xff; 22]);
    batch
}

pub(crate) fn idempotent(producer: i64, epoch: i16, sequence: i32, records: usize) -> BytesMut {
    let mut batch = batch(Packing::Plain, &vec![1; records], 1);
    patch(&mut batch, 43, &[&producer.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat());
    batch
}

pub(crate) fn patch(batch: &mut [u8], position: usize, bytes: &[u8]) {
    batch[position..][..bytes.len()].copy_from_slice(bytes);
    batch::reseal(batch);
}

fn pack(packing: Packing, records: Vec<u8>) -> (i16, Vec<u8>) {
    let snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    match packing {
        Packing::Plain => (0, records),
        Packing::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&records).unwrap();
            (1, encoder.finish().unwrap())
        }
        Packing::RawSnappy => (2, snappy(&records)),
        Packing::XerialSnappy => {
            let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            for block in records.chunks(32 << 10).map(snappy) {
                body.put_u32(block.len() as u32);
                body.put_slice(&block);
            }
            (2, body)
        }
        Packing::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(&records).unwrap();
            (3, encoder.finish().unwrap())
        }
        Packing::Zstd => (4, zstd::encode_all(&records[..], 1).unwrap()),
    }
}
