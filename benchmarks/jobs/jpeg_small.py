"""`jpeg` on thumbnails of 160×120, cropped to 96×96."""

from benchmarks.jobs import jpeg

JOB = jpeg.job(jpeg.Sizes("jpeg-small", pixels=160 * 120, side=96, batch=256, records=4000), ["tfrecord"])
