package main

import (
	"context"
	"log"
	"sync"

	"github.com/IBM/sarama"
)

type saramaClient struct{ brokers []string }

func (saramaClient) config() *sarama.Config {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // SyncProducer demands it.
	config.Consumer.Return.Errors = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	return config
}

func (s saramaClient) produce(topic string, records []record) {
	producer := must(sarama.NewSyncProducer(s.brokers, s.config()))
	s.send(producer, topic, records)
	check(producer.Close())
}

func (s saramaClient) transactional(id string) sarama.SyncProducer {
	config := s.config()
	config.Producer.Transaction.ID = id
	// Transactions demand these three.
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	return must(sarama.NewSyncProducer(s.brokers, config))
}

func (s saramaClient) transact(topic string, records []record, commit bool) {
	producer := s.transactional(topic)
	check(producer.BeginTxn())
	s.send(producer, topic, records)
	if commit {
		check(producer.CommitTxn())
	} else {
		check(producer.AbortTxn())
	}
	check(producer.Close())
}

func (saramaClient) send(producer sarama.SyncProducer, topic string, records []record) {
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		key, value := sarama.StringEncoder(r.key), sarama.StringEncoder(r.value)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value})
	}
	check(producer.SendMessages(messages))
}

func (s saramaClient) consume(topic, group string, count int) {
	s.read(topic, group, count, func(session sarama.ConsumerGroupSession, message *sarama.ConsumerMessage) {
		output(message.Key, message.Value)
		session.MarkMessage(message, "")
	})
}

func (s saramaClient) copy(topic, group string, count int, target string) {
	producer := s.transactional(target)
	s.read(topic, group, count, func(_ sarama.ConsumerGroupSession, message *sarama.ConsumerMessage) {
		check(producer.BeginTxn())
		s.send(producer, target, []record{{string(message.Key), string(message.Value)}})
		check(producer.AddMessageToTxn(message, group, nil))
		check(producer.CommitTxn())
	})
	check(producer.Close())
}

// read commits the marked messages when it leaves the group.
func (s saramaClient) read(topic, group string, count int, use messageUse) {
	consumer := must(sarama.NewConsumerGroup(s.brokers, group, s.config()))
	go func() {
		for err := range consumer.Errors() {
			check(err)
		}
	}()
	ctx, finish := context.WithCancel(context.Background())
	claims := &handler{left: count, use: use, finish: finish}
	for ctx.Err() == nil {
		check(consumer.Consume(ctx, []string{topic}, claims))
	}
	check(consumer.Close())
}

type messageUse func(sarama.ConsumerGroupSession, *sarama.ConsumerMessage)

// handler uses the messages of all claimed partitions one at a time, and calls finish when none is left.
type handler struct {
	turn   sync.Mutex
	left   int
	use    messageUse
	finish context.CancelFunc
}

func (*handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		h.turn.Lock()
		h.use(session, message)
		if h.left--; h.left == 0 {
			h.finish()
		}
		h.turn.Unlock()
	}
	return nil
}
