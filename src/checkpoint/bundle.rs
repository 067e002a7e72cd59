//! Many small Git objects in one file. Copying one in takes a third of the time of giving it a hard link of its own.
//!
//! A bundle is a count, a table sorted by id, and then the objects as Git stores them loose. It is written once.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use git2::Oid;

use super::objects::id_of;

const COUNT: usize = size_of::<u32>();
/// An id, then where its object starts after the table, then its length.
const ENTRY: usize = 20 + 2 * size_of::<u32>();

#[derive(Default)]
pub struct Bundle {
    table: Vec<u8>,
    objects: Vec<u8>,
}

impl Bundle {
    /// In the order of their ids.
    pub fn add(&mut self, id: Oid, object: &[u8]) {
        self.table.extend_from_slice(id.as_bytes());
        self.table
            .extend([self.objects.len(), object.len()].map(|number| (number as u32).to_be_bytes()).as_flattened());
        self.objects.extend_from_slice(object);
    }

    pub fn write(&self, mut file: File) -> io::Result<()> {
        let count = (self.table.len() / ENTRY) as u32;
        file.write_all(&[&count.to_be_bytes(), &self.table[..], &self.objects].concat())
    }
}

/// The blob's contents, if it is there and undamaged.
pub fn read(bundle: &Path, id: Oid) -> Option<Vec<u8>> {
    let (stored, mut object) = (find(bundle, id)?, Vec::new());
    flate2::bufread::ZlibDecoder::new(&stored[..]).read_to_end(&mut object).ok()?;
    object.drain(..=memchr::memchr(0, &object)?);
    (id_of(&object) == id).then_some(object)
}

fn find(bundle: &Path, id: Oid) -> Option<Vec<u8>> {
    let file = File::open(bundle).ok()?;
    let bytes_at = |offset: usize, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset as u64).ok().map(|()| bytes)
    };
    let number = |bytes: &[u8]| Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize);
    let count = number(&bytes_at(0, COUNT)?)?;
    let mut left = 0..count;
    while !left.is_empty() {
        let middle = left.start.midpoint(left.end);
        let entry = bytes_at(COUNT + middle * ENTRY, ENTRY)?;
        match entry[..20].cmp(id.as_bytes()) {
            Ordering::Less => left.start = middle + 1,
            Ordering::Greater => left.end = middle,
            Ordering::Equal => return bytes_at(COUNT + count * ENTRY + number(&entry[20..])?, number(&entry[24..])?),
        }
    }
    None
}
