//! Page buffer lists (PBLs): the tables through which the card finds scattered pages.

use qedr_hsi::limits::PAGE_SIZE;

use super::DmaPages;
use super::arena::check_aligned;
use crate::{Arena, BusAddress, MemoryError, Platform};

const ENTRY_SIZE: usize = size_of::<u64>();
const ENTRIES_PER_PAGE: usize = PAGE_SIZE / ENTRY_SIZE;
/// The sizes, in pages, that firmware allows for each table of a region.
const TABLE_PAGES: [usize; 5] = [1, 2, 4, 8, 16];
const MAX_TABLE_ENTRIES: usize = 16 * ENTRIES_PER_PAGE;

/// One table of page addresses, or a top table of the addresses of such tables.
pub(crate) struct PageList<'a> {
    /// The tables in order, the top one first.
    tables: DmaPages<'a>,
    table_size: usize,
    two_level: bool,
    capacity: usize,
}

impl<'a> PageList<'a> {
    /// A single table for the pages of a ring.
    pub(crate) fn for_ring(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        pages: usize,
    ) -> Result<Self, MemoryError> {
        Self::new(arena, platform, pages, pages.div_ceil(ENTRIES_PER_PAGE), 0)
    }

    /// A single table for a region.
    pub(crate) fn one_level(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        pages: u64,
    ) -> Result<Self, MemoryError> {
        let pages = at_most(pages, MAX_TABLE_ENTRIES)?;
        let table_pages = smallest_table(|entries| entries >= pages);
        Self::new(arena, platform, pages, table_pages, 0)
    }

    /// Tables for a region. They are the smallest that will do, since each must be contiguous.
    pub(crate) fn for_region(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        pages: u64,
    ) -> Result<Self, MemoryError> {
        if pages <= ENTRIES_PER_PAGE as u64 {
            return Self::one_level(arena, platform, pages);
        }
        let pages = at_most(pages, MAX_TABLE_ENTRIES * MAX_TABLE_ENTRIES)?;
        let table_pages = smallest_table(|entries| entries.saturating_mul(entries) >= pages);
        let lower_tables = pages
            .div_ceil(ENTRIES_PER_PAGE)
            .div_ceil(table_pages.max(1));
        let mut list = Self::new(arena, platform, pages, table_pages, lower_tables)?;
        for table in 0..lower_tables {
            let first_page = table.wrapping_add(1).wrapping_mul(table_pages);
            let address = list.tables.bus_addresses().get(first_page).copied();
            list.put(platform, table, address.unwrap_or_default());
        }
        Ok(list)
    }

    fn new(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        capacity: usize,
        table_pages: usize,
        lower_tables: usize,
    ) -> Result<Self, MemoryError> {
        Ok(Self {
            tables: DmaPages::new(arena, platform, lower_tables.wrapping_add(1), table_pages)?,
            table_size: table_pages.wrapping_mul(PAGE_SIZE),
            two_level: lower_tables > 0,
            capacity,
        })
    }

    /// Lists the first `count` of `pages`, each of `page_size` bytes.
    pub(crate) fn fill(
        &mut self,
        platform: &impl Platform,
        pages: impl IntoIterator<Item = BusAddress>,
        count: u64,
        page_size: u32,
    ) -> Result<(), MemoryError> {
        let needed = at_most(count, self.capacity)?;
        let first = if self.two_level {
            self.table_size / ENTRY_SIZE
        } else {
            0
        };
        let mut pages = pages.into_iter();
        for given in 0..needed {
            let page = pages
                .next()
                .ok_or(MemoryError::TooFewPages { given, needed })?;
            check_aligned(page.0, page_size)?;
            self.put(platform, first.wrapping_add(given), page);
        }
        Ok(())
    }

    fn put(&mut self, platform: &impl Platform, entry: usize, address: BusAddress) {
        self.tables.write(
            platform,
            entry.wrapping_mul(ENTRY_SIZE),
            &address.0.to_le_bytes(),
        );
    }

    pub(crate) fn address(&self) -> BusAddress {
        self.tables.start()
    }

    pub(crate) fn is_two_level(&self) -> bool {
        self.two_level
    }

    pub(crate) fn table_size_log(&self) -> u8 {
        self.table_size.trailing_zeros() as u8
    }
}

fn at_most(pages: u64, limit: usize) -> Result<usize, MemoryError> {
    let fitting = usize::try_from(pages).ok().filter(|&pages| pages <= limit);
    fitting.ok_or(MemoryError::TooManyPages { pages, limit })
}

/// Pages in the smallest table whose number of entries `suffices`.
fn smallest_table(suffices: impl Fn(usize) -> bool) -> usize {
    let [.., largest] = TABLE_PAGES;
    let mut sizes = TABLE_PAGES.into_iter();
    sizes
        .find(|pages| suffices(pages.wrapping_mul(ENTRIES_PER_PAGE)))
        .unwrap_or(largest)
}
