//! Finds the consecutively repeated subsequences of a sequence.

use std::ops::Range;

/// Shorter periods, such as the query, key and value projections, are not layers.
const PERIODS: Range<usize> = 3..2048;

/// `count` copies of the `period` items from `start` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repeat {
    pub start: usize,
    pub period: usize,
    pub count: usize,
}

impl Repeat {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.period * self.count
    }
}

/// Finds non-overlapping repeats, sorted by start. Those with the most repeated items are chosen first.
pub fn find_repeats(items: &[usize]) -> Vec<Repeat> {
    let (mut found, mut unsearched) = (Vec::new(), Vec::from([Range { start: 0, end: items.len() }]));
    while let Some(range) = unsearched.pop() {
        if let Some(repeat) = find_longest_repeat(items, range.clone()) {
            unsearched.extend([range.start..repeat.start, repeat.range().end..range.end]);
            found.push(repeat);
        }
    }
    found.sort_by_key(|repeat| repeat.start);
    found
}

fn find_longest_repeat(items: &[usize], range: Range<usize>) -> Option<Repeat> {
    let (mut best, mut max_matched) = (None, 0);
    for period in PERIODS.take_while(|period| 2 * period <= range.len()) {
        let mut matched = 0;
        for index in range.start..range.end - period {
            matched = if items[index] == items[index + period] { matched + 1 } else { 0 };
            if matched > max_matched && matched % period == 0 {
                best = Some(Repeat { start: index + 1 - matched, period, count: matched / period + 1 });
                max_matched = matched;
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_repeat_with_shortest_period() {
        let items = [&[9][..], &[1, 2, 3].repeat(4), &[7, 7], &[1, 2, 4, 4].repeat(2), &[1]].concat();
        let expected = [Repeat { start: 1, period: 3, count: 4 }, Repeat { start: 15, period: 4, count: 2 }];
        assert_eq!(find_repeats(&items), expected);
        assert_eq!(find_repeats(&[1, 2, 1, 2, 3]), []);
    }
}
