//! Convolution and pooling, built as matmuls and reductions of [`Im2Col`] patches. Images are channels-last.

use super::{Col2Im, Concat, Im2Col, Reduce, Reduction, Reshape, Slice, Transpose, Window, Zeros};
use crate::{Dim, Graph, Op, Result, Value};

/// The maximum group count of a convolution that is not depthwise. Each group adds several nodes.
const MAX_GROUPS: usize = 1 << 14;

impl Graph {
    /// Cross-correlates `images [n, height, width, channels]` with `filters [output channels, channels / groups,
    /// height, width]`, padding with zeros. Each group of output channels reads its own group of input channels.
    pub fn convolve(&mut self, images: Value, filters: Value, window: &Window) -> Result<Value> {
        let (channels, [output_channels, input_channels]) =
            (self.get_channel_count(images, window)?, self.get_filter_channels(filters, window)?);
        let group_count = channels / input_channels;
        if group_count * input_channels != channels || !output_channels.is_multiple_of(group_count) {
            let reason = format!("filters of {} do not divide {channels} channels into groups", self.ty(filters));
            return Err(Im2Col::make_error(reason));
        }
        let im2col = Im2Col { window: window.clone(), pad_value: 0.0 };
        let rows = self.flatten_filters(filters)?;
        if group_count > 1 && group_count == channels && output_channels == channels {
            let weights = self.transpose_matrix(rows)?;
            return self.convolve_depthwise(images, weights, window);
        }
        self.concat_groups([images, rows], group_count, |graph, [images, rows]| {
            let (patches, matrix) = (graph.apply(im2col.clone(), &[images])?, graph.transpose_matrix(rows)?);
            graph.matmul(patches, matrix)
        })
    }

    /// Convolves each channel independently, with `weights [window size, channels]`.
    pub fn convolve_depthwise(&mut self, images: Value, weights: Value, window: &Window) -> Result<Value> {
        let pixels = self.extract_windows(images, window, 0.0)?;
        let products = self.times(pixels, weights)?;
        self.reduce_penultimate_dim(products, Reduction::Sum)
    }

    /// The transpose of the convolution that maps images with `spatial_dims` to the shape of `images`. `filters` are
    /// those of that convolution: `[channels, output channels / group_count, height, width]`.
    pub fn convolve_transposed(
        &mut self,
        [images, filters]: [Value; 2],
        window: &Window,
        spatial_dims: &[Dim],
        group_count: usize,
    ) -> Result<Value> {
        let (channels, [input_channels, output_channels]) =
            (self.get_channel_count(images, window)?, self.get_filter_channels(filters, window)?);
        if input_channels != channels || group_count == 0 || !channels.is_multiple_of(group_count) {
            let reason =
                format!("filters of {} do not take {channels} channels in {group_count} groups", self.ty(filters));
            return Err(Col2Im::make_error(reason));
        }
        let (rows, dims) = (
            self.flatten_filters(filters)?,
            [&self.ty(images).dims[..1], spatial_dims, &[output_channels.into()]].concat(),
        );
        let shape = self.apply(Zeros { dims }, &[])?;
        self.concat_groups([images, rows], group_count, |graph, [images, rows]| {
            let patches = graph.matmul(images, rows)?;
            graph.apply(Col2Im { window: window.clone() }, &[shape, patches])
        })
    }

    /// The maximum of each channel at each window position, for `images [n, height, width, channels]`.
    pub fn max_pool(&mut self, images: Value, window: &Window) -> Result<Value> {
        let pixels = self.extract_windows(images, window, f32::NEG_INFINITY)?;
        self.reduce_penultimate_dim(pixels, Reduction::Max)
    }

    /// The sum of each channel at each window position.
    pub fn sum_pool(&mut self, images: Value, window: &Window) -> Result<Value> {
        let pixels = self.extract_windows(images, window, 0.0)?;
        self.reduce_penultimate_dim(pixels, Reduction::Sum)
    }

    /// Splits the last dimension into `part_count` equal parts, and takes their elementwise maximum.
    pub fn maxout(&mut self, x: Value, part_count: usize) -> Result<Value> {
        let width = self.ty(x).width().and_then(|width| width.checked_div(part_count));
        let width =
            width.ok_or_else(|| Reduce::make_error(format!("cannot split {} into {part_count} parts", self.ty(x))))?;
        let split = self.unflatten_last_dim(x, width)?;
        self.reduce_penultimate_dim(split, Reduction::Max)
    }

    /// Returns the pixels of each window as `[n, rows, columns, window size, channels]`.
    fn extract_windows(&mut self, images: Value, window: &Window, pad_value: f32) -> Result<Value> {
        let channels = self.get_channel_count(images, window)?;
        let patches = self.apply(Im2Col { window: window.clone(), pad_value }, &[images])?;
        self.unflatten_last_dim(patches, channels)
    }

    fn get_channel_count(&self, images: Value, window: &Window) -> Result<usize> {
        let (ty, axis_count) = (self.ty(images), window.axes.len());
        let channels = ty.width().filter(|&channels| channels > 0 && ty.rank() == axis_count + 2);
        channels.ok_or_else(|| {
            Im2Col::make_error(format!("expected {axis_count} spatial axes and fixed channels, got {ty}"))
        })
    }

    /// Validates the shape of `filters` against `window`, and returns its first two sizes.
    fn get_filter_channels(&self, filters: Value, window: &Window) -> Result<[usize; 2]> {
        let sizes: Vec<_> = window.axes.iter().map(|axis| axis.size).collect();
        match self.ty(filters).fixed_shape().as_deref() {
            Some(&[first @ 1..=usize::MAX, second @ 1..=usize::MAX, ref rest @ ..]) if rest == sizes => {
                Ok([first, second])
            }
            _ => {
                Err(Im2Col::make_error(format!("filters {} do not match the window size {sizes:?}", self.ty(filters))))
            }
        }
    }

    /// Flattens each filter into a row, in the element order of a patch.
    fn flatten_filters(&mut self, filters: Value) -> Result<Value> {
        let dims = self.ty(filters).dims.clone();
        let len = dims[1..].iter().filter_map(Dim::fixed).fold(1, usize::saturating_mul);
        let order = [0].into_iter().chain(2..dims.len()).chain([1]).collect();
        let channels_last = self.apply(Transpose { order }, &[filters])?;
        self.apply(Reshape { dims: vec![dims[0].clone(), len.into()] }, &[channels_last])
    }

    /// Calls `build` on each group of image channels and filter rows, and concatenates the results.
    fn concat_groups(
        &mut self,
        operands: [Value; 2],
        group_count: usize,
        build: impl Fn(&mut Self, [Value; 2]) -> Result<Value>,
    ) -> Result<Value> {
        if group_count == 1 {
            return build(self, operands);
        }
        if group_count > MAX_GROUPS {
            return Err(Im2Col::make_error(format!("group count {group_count} exceeds the limit of {MAX_GROUPS}")));
        }
        let (last, mut results) = (self.ty(operands[0]).rank() - 1, Vec::new());
        for group in 0..group_count {
            let mut part = |full, axis: usize| {
                let len = self.ty(full).dims[axis].fixed().expect("the callers check the channels") / group_count;
                self.apply(Slice::new(axis, group * len..(group + 1) * len), &[full])
            };
            let slices = [part(operands[0], last)?, part(operands[1], 0)?];
            results.push(build(self, slices)?);
        }
        self.apply(Concat { axis: last }, &results)
    }

    /// `[…, parts · width]` → `[…, parts, width]`.
    fn unflatten_last_dim(&mut self, x: Value, width: usize) -> Result<Value> {
        let ty = self.ty(x);
        let part_count = ty.width().and_then(|full| full.checked_div(width)).unwrap_or(0);
        self.apply(Reshape { dims: [&ty.dims[..ty.rank() - 1], &[part_count.into(), width.into()]].concat() }, &[x])
    }

    /// `[…, parts, width]` → `[…, width]`.
    fn reduce_penultimate_dim(&mut self, x: Value, reduction: Reduction) -> Result<Value> {
        let mut dims = self.ty(x).dims.clone();
        let axis = dims.len() - 2;
        dims.remove(axis);
        let reduced = self.apply(Reduce::new(reduction, axis), &[x])?;
        self.apply(Reshape { dims }, &[reduced])
    }
}
