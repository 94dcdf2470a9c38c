"""`jpeg` on 12-megapixel photos. Enlarged from small ones, they hold fewer bits than a camera's."""

from benchmarks.jobs import jpeg

JOB = jpeg.job(jpeg.Sizes("jpeg-large", pixels=4000 * 3000, batch=16, records=64), ["tfrecord"])
