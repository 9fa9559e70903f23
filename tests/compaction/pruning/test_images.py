from onward.compaction.context import ViewBudget
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, request_of
from tests.support.samples import png
from tests.support.wire import image_count, view_text

HUGE = 10**9


def screenshots(number, padding=0):
    conversation = Conversation("messages").user("Watch.")
    images = [png(64, 64, seed=n, padding=padding) for n in range(number)]
    for image in images:
        conversation.step("Shot.", image)
    return conversation, images


def kept(view, images):
    return [n for n, image in enumerate(images) if image in str(view)]


def test_at_the_byte_limit_nothing_goes_and_past_it_the_oldest_go_down_to_half():
    conversation, images = screenshots(10, padding=30_000)
    size = request_of(conversation.body(), "messages").history.cumulative_sizes[-1].wire_bytes
    assert (
        OfflinePlanner(ViewBudget(HUGE, HUGE, max_bytes=size), "messages").view(conversation.body())
        == conversation.body()
    )
    view = OfflinePlanner(ViewBudget(HUGE, HUGE, max_bytes=size - 1), "messages").view(conversation.body())
    assert kept(view, images) == [6, 7, 8, 9]
    assert view_text(view).count(EVICTED_IMAGE_NOTICE) == 6


def test_one_eviction_lasts_for_many_calls():
    planner = OfflinePlanner(ViewBudget(HUGE, HUGE, max_images=6), "messages")
    conversation, images = screenshots(7)
    assert kept(planner.view(conversation.body()), images) == [4, 5, 6]
    for n in range(3):
        assert image_count(planner.view(conversation.step("Shot.", png(seed=-n)).body())) == 4 + n
        assert planner.actions == ()


def test_a_result_can_keep_its_last_image_and_lose_the_others():
    images = [png(seed=n) for n in range(6)]
    conversation = Conversation("messages").user("Look.", images[0]).step("Three.", *images[1:4])
    view = OfflinePlanner(ViewBudget(HUGE, HUGE, max_images=4), "messages").view(
        conversation.step("One.", images[4]).body()
    )
    assert kept(view, images) == [3, 4]


def test_the_newest_image_survives_even_when_it_is_over_half_the_limit():
    conversation, images = screenshots(2, padding=60_000)
    assert kept(
        OfflinePlanner(ViewBudget(HUGE, HUGE, max_bytes=100_000), "messages").view(conversation.body()), images
    ) == [1]


def test_an_image_is_counted_by_its_pixels_and_not_its_bytes():
    def tokens(image):
        return request_of(Conversation().user("See.", image).body()).history.messages[0].parts[1].tokens

    assert tokens(png(750, 500)) == tokens(png(750, 500, padding=3_000_000)) == 500
    assert tokens(png(4000, 3000)) == 1600
    assert tokens("not an image at all") == 1000
