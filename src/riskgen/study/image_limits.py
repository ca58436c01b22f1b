"""The most images that each step takes. The estimate of a run's time counts with them too."""

# A judge is only measured on these, and this many pin its accuracy to about a point.
JUDGE_TEST_IMAGES = 2000
# To fit a probe's last layer, and to weigh a judge's namer against it.
PROBE_IMAGES, NAMED_IMAGES = 2000, 200
# For the judge's audit. Images are small up to that side.
AUDIT_SMALL_SIDE, AUDITED_IF_SMALL, AUDITED_IF_LARGE = 64, 500, 48
# In a sweep of conditions: those that the judge sees, and those that get a heat map.
SWEPT_IMAGES, SWEEP_MAPS = 48, 1000
# To test retrained weights under conditions.
IMAGES_UNDER_CONDITIONS, CONDITIONS_AN_IMAGE = 1000, 2
