//! Finding the files whose names hold some text, without reading every name.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::checkpoint::Name;

/// Neighbours share most of their names, so they are indexed together.
const NAMES_A_BLOCK: usize = 16;

/// For each run of three bytes, the blocks in which a name has it, in order.
pub struct NameIndex {
    blocks: FxHashMap<[u8; 3], Vec<u32>>,
    count: usize,
}

impl NameIndex {
    pub fn of(files: &[(Name, u64)]) -> Self {
        let mut blocks = FxHashMap::<_, Vec<_>>::default();
        for (block, files) in (0..).zip(files.chunks(NAMES_A_BLOCK)) {
            let mut previous = &[][..];
            for (name, _) in files {
                let shared = name.iter().zip(previous).take_while(|(own, other)| own == other).count();
                for run in name[shared.saturating_sub(2)..].array_windows() {
                    let known = blocks.entry(*run).or_default();
                    known.extend((known.last() != Some(&block)).then_some(block));
                }
                previous = name;
            }
        }
        Self { blocks, count: files.len() }
    }

    /// In order. Every name that holds all of these texts is in one of them.
    pub fn stretches(&self, texts: &[String]) -> Vec<Range<usize>> {
        let runs = texts.iter().flat_map(|text| text.as_bytes().array_windows());
        let mut lists = Vec::from_iter(runs.map(|run| self.blocks.get(run).map_or(&[][..], Vec::as_slice)));
        lists.sort_unstable_by_key(|list| list.len());
        let Some((rarest, others)) = lists.split_first() else { return Vec::from_iter(std::iter::once(0..self.count)) };
        let blocks = rarest.iter().filter(|block| others.iter().all(|list| list.binary_search(block).is_ok()));
        let starts = blocks.map(|block| *block as usize * NAMES_A_BLOCK);
        starts.map(|start| start..self.count.min(start + NAMES_A_BLOCK)).collect()
    }
}
