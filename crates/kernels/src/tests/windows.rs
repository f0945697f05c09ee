use super::*;
use crate::buffer::AlignedBuffer;
use crate::{
    Activation, ConvAlgorithm, ConvAxis, ConvEpilogue, ConvFilters, ImageBatch, Matrix, WindowReduction, reduce_windows,
};

fn build_axis(input_len: usize, [size, stride, dilation]: [usize; 3], [before, after]: [isize; 2]) -> ConvAxis {
    let slack = input_len as isize + before + after - ((size - 1) * dilation + 1) as isize;
    ConvAxis {
        input_len,
        output_len: slack.max(0) as usize / stride + 1,
        kernel_size: size,
        stride,
        dilation,
        padding_before: before,
    }
}

fn generate_axes(rng: &mut Rng) -> [ConvAxis; 3] {
    let rank = rng.usize(1..=3);
    std::array::from_fn(|index| match index + rank >= 3 {
        true => {
            build_axis(rng.usize(1..9), [4, 3, 3].map(|end| rng.usize(1..end)), [rng.isize(-1..4), rng.isize(-1..4)])
        }
        false => ConvAxis::NONE,
    })
}

fn count_pixels(axes: &[ConvAxis; 3]) -> usize {
    axes.iter().map(|axis| axis.input_len).product()
}

/// Returns, for each output position, the input pixel under each kernel tap.
fn extract_patches<'a>(images: &ImageBatch<'a>) -> Vec<Vec<Option<&'a [f32]>>> {
    let grid = |[a, b, c]: [usize; 3]| (0..a * b * c).map(move |index| [index / c / b, index / c % b, index % c]);
    let pixel = |image: usize, position: [usize; 3], tap: [usize; 3]| {
        let pixel_index = images.axes.iter().enumerate().try_fold(image, |pixel_index, (index, axis)| {
            let coordinate = (position[index] * axis.stride + tap[index] * axis.dilation)
                .checked_add_signed(-axis.padding_before)?;
            (coordinate < axis.input_len).then_some(pixel_index * axis.input_len + coordinate)
        })?;
        Some(&images.values[pixel_index * images.channels..][..images.channels])
    };
    let positions = (0..images.count)
        .flat_map(|image| grid(images.axes.map(|axis| axis.output_len)).map(move |position| (image, position)));
    positions
        .map(|(image, position)| {
            grid(images.axes.map(|axis| axis.kernel_size)).map(|tap| pixel(image, position, tap)).collect()
        })
        .collect()
}

fn check_convolution(rng: &mut Rng, filters: ConvFilters, axes: [ConvAxis; 3], tolerance: f64) {
    let (ConvFilters { output_count: outputs, input_count: inputs, cpu, .. }, count) = (filters, rng.usize(1..4));
    let channels = inputs / axes.iter().map(|axis| axis.kernel_size).product::<usize>();
    let values = sample_normal(rng, count * count_pixels(&axes) * channels);
    let images = ImageBatch { values: &values, count, axes, channels };
    let weights: Vec<_> = sample_normal(rng, outputs * inputs).iter().map(|w| w / (inputs as f32).sqrt()).collect();
    let patches = extract_patches(&images);
    let (bias, residual) = (sample_normal(rng, outputs), sample_normal(rng, patches.len() * outputs));
    let epilogue = ConvEpilogue {
        bias: rng.bool().then_some(&bias),
        residual: rng.bool().then_some(&residual),
        activation: [None, Some(Activation::Relu), Some(Activation::Tanh)][rng.usize(..3)],
    };
    let expected = (0..residual.len()).map(|index| {
        let taps = patches[index / outputs].iter().zip(weights[index % outputs * inputs..].chunks(channels));
        let terms =
            [epilogue.bias.map(|bias| bias[index % outputs]), epilogue.residual.map(|residual| residual[index])];
        let sum = taps.filter_map(|(pixel, weights)| Some(dot((*pixel)?, weights))).sum::<f64>()
            + terms.into_iter().flatten().map(f64::from).sum::<f64>();
        epilogue.activation.map_or(sum, |activation| elementwise::compute_reference(activation, sum))
    });

    let mut buffer = AlignedBuffer::default();
    let packed = buffer.get_mut_slice(filters.packed_len());
    filters.pack(Matrix::new(&weights, outputs, inputs), packed);
    let [single_threaded, multi_threaded] = [1, 3].map(|thread_count| {
        let mut out = vec![f32::NAN; residual.len()];
        filters.convolve(&mut create_context(cpu, thread_count), images, packed, epilogue, &mut out);
        out
    });
    assert_close(&single_threaded, &expected.collect::<Vec<_>>(), tolerance, (filters, axes));
    assert_eq!(to_bits(&single_threaded), to_bits(&multi_threaded));
}

#[test]
fn convolutions_match_loops() {
    let mut rng = Rng::with_seed(1);
    for (cpu, format) in list_cpus_and_formats() {
        for case in 0..20 {
            let (axes, channels) = (generate_axes(&mut rng), [1, 3, 16, 90, 250][case % 5]);
            let inputs = channels * axes.iter().map(|axis| axis.kernel_size).product::<usize>();
            let filters = ConvFilters {
                cpu,
                algorithm: ConvAlgorithm::Im2col(format),
                output_count: rng.usize(1..80),
                input_count: inputs,
            };
            check_convolution(&mut rng, filters, axes, linear::get_tolerance(format));
        }
    }
}

#[test]
fn winograd_matches_loops() {
    let mut rng = Rng::with_seed(2);
    for cpu in list_cpus() {
        for _ in 0..8 {
            let mut side = || build_axis(rng.usize(1..22), [3, 1, 1], [rng.isize(0..3), rng.isize(0..3)]);
            let axes = [ConvAxis::NONE, side(), side()];
            let [outputs, channels] = [6, 4].map(|end| ConvAlgorithm::WINOGRAD_CHANNELS * rng.usize(1..end));
            check_convolution(
                &mut rng,
                ConvFilters {
                    cpu,
                    algorithm: ConvAlgorithm::Winograd,
                    output_count: outputs,
                    input_count: 9 * channels,
                },
                axes,
                3e-5,
            );
        }
    }
}

#[test]
fn pools_and_depthwise_filters_match_loops() {
    let mut rng = Rng::with_seed(3);
    for cpu in list_cpus() {
        for case in 0..30 {
            let (axes, channels) = (generate_axes(&mut rng), rng.usize(1..40));
            let (values, weights) =
                (sample_normal(&mut rng, 2 * count_pixels(&axes) * channels), sample_normal(&mut rng, 27 * channels));
            let images = ImageBatch { values: &values, count: 2, axes, channels };
            let (patches, reduction) = (
                extract_patches(&images),
                [WindowReduction::Max, WindowReduction::Sum, WindowReduction::Weighted(&weights)][case % 3],
            );
            let mut out = vec![f32::NAN; patches.len() * channels];
            reduce_windows(&mut create_context(cpu, 2), images, reduction, &mut out);
            for (index, &actual) in out.iter().enumerate() {
                let taps = patches[index / channels].iter().zip(weights.chunks(channels));
                let taps = taps
                    .filter_map(|(pixel, weights)| Some([(*pixel)?, weights].map(|values| values[index % channels])));
                let expected = match reduction {
                    WindowReduction::Max => taps.map(|[x, _]| x).fold(f32::NEG_INFINITY, f32::max),
                    WindowReduction::Sum => taps.map(|[x, _]| x).sum(),
                    WindowReduction::Weighted(_) => taps.map(|[x, weight]| x * weight).sum(),
                };
                assert!(actual == expected || (actual - expected).abs() < 1e-5, "{actual} is not {expected}: {axes:?}");
            }
        }
    }
}
